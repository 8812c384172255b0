subdir('kit')
subdir('malloc')

if not is_variable('python')
  subdir_done()
endif

# Each runtime's folder builds its native shim with these arguments.
shim_arguments = {
  'name_prefix': '',
  'gnu_symbol_visibility': 'hidden',
  'link_args': never_unload,
  'install': true,
  'install_rpath': '$ORIGIN/../../lib',
}
integrations_dir = package_dir / 'integrations'

install_data('inferpool.pth', install_dir: python.get_install_dir())

shim_folders = ['kit', 'malloc']
foreach runtime : ['numpy', 'onednn', 'onnxruntime', 'tensorflow', 'torch']
  shim_folders += runtime / 'native'
  subdir(runtime / 'native')
endforeach
