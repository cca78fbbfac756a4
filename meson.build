project(
  'semilog', 'c', 'cython',
  meson_version: '>=1.2',
  default_options: ['buildtype=release', 'b_ndebug=if-release', 'c_std=gnu11'],
)

py = import('python').find_installation(pure: false)

version = run_command(
  py, '-c', 'import sys, tomllib; print(tomllib.load(open(sys.argv[1], "rb"))["project"]["version"])',
  files('pyproject.toml'), check: true,
).stdout().strip()

# What working in the source folder leaves there. Meson's exclusions take no patterns.
leftovers = run_command(
  py, '-c', '''
import glob, sys
for name in "__pycache__", "*.so":
    print(*glob.glob(f"**/{name}", root_dir=sys.argv[1], recursive=True))
''', meson.current_source_dir() / 'semilog', check: true,
).stdout().split()

install_subdir('semilog', install_dir: py.get_install_dir(), install_tag: 'python-runtime',
               exclude_directories: leftovers, exclude_files: leftovers)
subdir('src')
