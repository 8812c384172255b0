shared_module(
  '_shim',
  'shim.c',
  'imports.c',
  c_args: '-fexceptions',  # torch's exceptions unwind through the shim
  dependencies: [core, dependency('dl')],
  install_dir: integrations_dir / 'torch',
  kwargs: shim_arguments,
)
