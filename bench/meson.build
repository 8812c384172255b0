# -fno-builtin, or the compiler would remove a malloc whose block is only freed.
shared_module(
  '_loop',
  'native/loop.c',
  name_prefix: '',
  c_args: '-fno-builtin',
  dependencies: [core, threads],
  install: true,
  install_dir: package_dir / 'bench/_micro',
  install_rpath: '$ORIGIN/../../lib',
)
