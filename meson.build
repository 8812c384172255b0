project(
  'inferpool',
  'c',
  'cpp',
  version: '0.2.0',
  meson_version: '>=1.6',
  default_options: ['c_std=c11', 'cpp_std=c++17', 'warning_level=2'],
)

add_project_arguments('-D_GNU_SOURCE', '-Wshadow', language: ['c', 'cpp'])

# Other libraries keep pointers into ours until the process ends.
never_unload = ['-Wl,-z,nodelete']

if get_option('native_tests')
  subdir('native')
  subdir('tests/native')
  subdir_done()
endif

# The hooks lean on glibc's loader, and the malloc library on its allocator.
has_glibc = meson.get_compiler('c').has_header('gnu/libc-version.h')

if not get_option('python')
  package_dir = get_option('prefix')
  subdir('native')
  if has_glibc
    subdir('integrations')
  endif
  subdir_done()
endif

if not has_glibc
  error('inferpool\'s hooks need glibc; on musl only the C library builds, with -Dpython=false')
endif

python = import('python').find_installation(pure: false)
if python.get_variable('Py_GIL_DISABLED', 0) == 1
  error('inferpool cannot run on free-threaded Python: its tensors and hooks rely on the GIL')
endif
package_dir = python.get_install_dir() / 'inferpool'

subdir('native')
subdir('allocator')
subdir('profiler/native')
subdir('integrations')
subdir('cli/native')

install_subdir(
  'allocator',
  install_dir: package_dir,
  strip_directory: true,
  exclude_files: ['meson.build', '_ffi_build.py'],
  exclude_directories: ['__pycache__', 'native'],
)
foreach folder : ['profiler', 'integrations', 'bench', 'cli']
  install_subdir(
    folder,
    install_dir: package_dir,
    exclude_files: ['meson.build', 'inferpool.pth'],
    exclude_directories: ['__pycache__', 'native'] + shim_folders,
  )
endforeach
