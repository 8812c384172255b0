# -fno-builtin, or the compiler would remove a malloc whose block is only freed.
shared_module(
  '_loop',
  'loop.c',
  name_prefix: '',
  c_args: '-fno-builtin',
  dependencies: [core, threads],
  install: true,
  install_dir: package_dir / 'bench/_micro',
  install_rpath: '$ORIGIN/../../lib',
)

python.extension_module(
  '_recorder',
  'recorder.c',
  'python_line.c',
  dependencies: [core, dependency('dl')],
  limited_api: '3.10',
  link_args: never_unload,
  install: true,
  install_rpath: '$ORIGIN/../../lib',
  subdir: 'inferpool/bench/_profile',
)
