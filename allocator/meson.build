binding_source = custom_target(
  output: '_ffi.c',
  input: ['_ffi_build.py', '../native/include/inferpool.h', '../native/include/inferpool_private.h'],
  command: [python, '@INPUT@', '@OUTPUT@'],
)

python.extension_module(
  '_ffi',
  binding_source,
  dependencies: core,
  limited_api: '3.10',
  override_options: ['warning_level=0'],
  install: true,
  install_rpath: '$ORIGIN/lib',
  subdir: 'inferpool',
)

python.extension_module(
  '_tensor_core',
  files(
    'native/dlpack.c',
    'native/layout.c',
    'native/module.c',
    'native/pin.c',
    'native/registry.c',
    'native/storage.c',
    'native/tensor.c',
  ),
  dependencies: core,
  limited_api: '3.10',
  link_args: never_unload,
  install: true,
  install_rpath: '$ORIGIN/lib',
  subdir: 'inferpool',
)

python.extension_module(
  '_mark_core',
  'native/mark.c',
  dependencies: core,
  limited_api: '3.10',
  install: true,
  install_rpath: '$ORIGIN/lib',
  subdir: 'inferpool',
)

gil = declare_dependency(
  sources: files('native/gil.c'),
  include_directories: 'native',
  dependencies: dependency('dl'),
)

python.extension_module(
  '_request_core',
  files('native/input_shapes.c', 'native/request.c'),
  dependencies: [core, gil],
  limited_api: '3.10',
  install: true,
  install_rpath: '$ORIGIN/lib',
  subdir: 'inferpool',
)
