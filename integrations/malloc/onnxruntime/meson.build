malloc_sources += files('exported_providers.c', 'interposer.c')

# Loaded only once a program reaches for ONNX Runtime, since a refusal is a C++ exception.
shared_library(
  'inferpool_onnxruntime',
  'attach.cpp',
  'inputs.cpp',
  'notices.cpp',
  'options.cpp',
  'run_options.cpp',
  'runs.cpp',
  'self_test.cpp',
  'sessions.cpp',
  'shared_allocator.cpp',
  '../../onnxruntime/native/allocator.cpp',
  '../../onnxruntime/native/parallel_loops.cpp',
  '../../onnxruntime/native/policy.cpp',
  '../../onnxruntime/native/probe.cpp',
  dependencies: kit,
  gnu_symbol_visibility: 'inlineshidden',
  link_args: never_unload,
  install: true,
  install_dir: package_dir / 'lib',
  install_rpath: '$ORIGIN',
)
