shared_module(
  '_shim',
  'allocator.cpp',
  'kernel_guard.cpp',
  'registry.cpp',
  'shim.cpp',
  'symbols.cpp',
  'xla.cpp',
  dependencies: kit,
  install_dir: integrations_dir / 'tensorflow',
  kwargs: shim_arguments,
)
