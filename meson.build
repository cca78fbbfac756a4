project(
  'semilog', 'c', 'cython',
  meson_version: '>=1.2',
  default_options: ['buildtype=release', 'c_std=gnu11'],
)

py = import('python').find_installation(pure: false)

install_subdir('semilog', install_dir: py.get_install_dir(), install_tag: 'python-runtime',
               exclude_directories: ['__pycache__'])
subdir('src')
