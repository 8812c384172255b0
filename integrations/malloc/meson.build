# The sub-folder adds to these.
malloc_sources = files('family.c', 'libc.c', 'next.c', 'pooled.c', 'process.c', 'start.c')
malloc_dependencies = [kit]
subdir('onnxruntime')

# It is loaded into C programs, which must not get libstdc++ with it.
shared_library(
  'inferpool_malloc',
  malloc_sources,
  c_args: ['-fno-plt', '-fno-builtin'],
  dependencies: malloc_dependencies,
  include_directories: core_internals,
  gnu_symbol_visibility: 'hidden',
  link_args: never_unload + ['-Wl,-z,now'],
  link_language: 'c',
  install: true,
  install_dir: package_dir / 'lib',
  install_rpath: '$ORIGIN',
)
