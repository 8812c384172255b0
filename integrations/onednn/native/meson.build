python.extension_module(
  '_shim',
  'arguments.c',
  'job.c',
  'shim.c',
  limited_api: '3.10',
  dependencies: core,
  include_directories: '../../../allocator/native',
  link_args: shim_arguments['link_args'],
  install: true,
  install_rpath: shim_arguments['install_rpath'],
  subdir: 'inferpool/integrations/onednn',
)
install_data('inferpool_dnnl.h', install_dir: package_dir / 'include')
