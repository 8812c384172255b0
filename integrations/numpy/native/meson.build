python.extension_module(
  '_shim',
  'module.c',
  'handler.c',
  'callers.c',
  'huge_pages.c',
  'python_lines.c',
  limited_api: '3.10',
  dependencies: kit,
  link_args: shim_arguments['link_args'],
  install: true,
  install_rpath: shim_arguments['install_rpath'],
  subdir: 'inferpool/integrations/numpy',
)
