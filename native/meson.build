core_sources = files(
  'src/placeholder.c',
)
core_headers = include_directories('include')
threads = dependency('threads')

if get_option('native_tests')
  subdir_done()
endif

# A wheel holds no symbolic links, so the file itself is named as its soname.
core_library = shared_library(
  'inferpool',
  core_sources,
  name_suffix: 'so.1',
  include_directories: core_headers,
  dependencies: threads,
  gnu_symbol_visibility: 'hidden',
  link_args: never_unload,
  install: true,
  install_dir: package_dir / 'lib',
)
core = declare_dependency(link_with: core_library, include_directories: core_headers)

install_data('include/inferpool.h', install_dir: package_dir / 'include')
