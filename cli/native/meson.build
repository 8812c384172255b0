shared_library(
  'inferpool_census',
  'census.c',
  'tally.c',
  # A call that is passed on must be a jump: the malloc library looks at who made it.
  c_args: ['-fno-builtin', '-fsemantic-interposition'],
  override_options: ['optimization=2'],
  dependencies: kit,
  gnu_symbol_visibility: 'hidden',
  link_args: never_unload + ['-Wl,-z,now'],
  install: true,
  install_dir: package_dir / 'lib',
  install_rpath: '$ORIGIN',
)
