python.extension_module(
  '_recorder',
  'recorder.c',
  'endings.c',
  'python_arenas.c',
  'python_line.c',
  dependencies: [core, gil],
  limited_api: '3.10',
  link_args: never_unload,
  install: true,
  install_rpath: '$ORIGIN/../lib',
  subdir: 'inferpool/profiler',
)
