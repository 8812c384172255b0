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

# From Python 3.15 the .start file takes the place of the .pth file.
install_data(
  'inferpool.pth',
  'site/inferpool.start',
  'site/_inferpool_start.py',
  install_dir: python.get_install_dir(),
)

shim_folders = ['kit', 'site', 'malloc']
foreach runtime : ['numpy', 'onednn', 'onnxruntime', 'tensorflow', 'torch']
  shim_folders += runtime / 'native'
  subdir(runtime / 'native')
endforeach
