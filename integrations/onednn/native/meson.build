shared_module(
  '_shim',
  'shim.c',
  dependencies: core,
  install_dir: integrations_dir / 'onednn',
  kwargs: shim_arguments,
)
install_data('inferpool_dnnl.h', install_dir: package_dir / 'include')
