shared_module(
  '_shim',
  'shim.c',
  'mappings.c',
  'resizing.c',
  c_args: '-fexceptions',  # torch's exceptions unwind through the shim
  dependencies: kit,
  install_dir: integrations_dir / 'torch',
  kwargs: shim_arguments,
)
