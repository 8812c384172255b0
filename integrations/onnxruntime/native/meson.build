shared_module(
  '_shim',
  'allocator.cpp',
  'entries.cpp',
  'environment.cpp',
  'parallel_loops.cpp',
  'policy.cpp',
  'probe.cpp',
  dependencies: kit,
  install_dir: integrations_dir / 'onnxruntime',
  kwargs: shim_arguments,
)
