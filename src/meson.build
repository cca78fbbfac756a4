cc = meson.get_compiler('c')
libm = cc.find_library('m', required: false)
openmp = dependency('openmp', language: 'c', required: get_option('openmp'))

cython_args = [
  '-3', '-I', meson.current_source_dir(), '-I', meson.project_source_root(),
  '-X', 'boundscheck=@0@'.format(get_option('boundscheck') ? 'True' : 'False'),
  '-X', 'wraparound=False,cdivision=True,initializedcheck=False',
  # No user sees these modules, so leave out the code for pickling and introspection.
  '-X', 'auto_pickle=False,binding=False', '--no-docstrings',
]
# Neither flag changes a value; they only let the compiler vectorise sqrt and selections.
c_args = cc.get_supported_arguments('-fno-math-errno', '-fno-trapping-math')
# Cython writes a converter for every enumeration that Python can see, used or not.
c_args += '-Wno-unused-function'

if get_option('boundscheck')
  c_args += '-DSEMILOG_BOUNDSCHECK'
endif
numpy = declare_dependency(
  compile_args: [
    '-DNPY_NO_DEPRECATED_API=NPY_1_7_API_VERSION',
    '-I' + run_command(py, '-c', 'import numpy; print(numpy.get_include())', check: true).stdout().strip(),
  ],
)

# The layers, each of which imports only from those before it.
layers = {
  'runtime': ['abi', 'dispatch', 'memory', 'threads'],
  'linalg': ['lapack', 'cholesky', 'householder'],
  'matrix': ['base', 'dense', 'csr', 'operator', 'sandwich', 'transposition'],
  'objective': [
    'field', 'model', 'term', 'row_term', 'data', 'penalties', 'remote', 'feasible', 'objective',
  ],
  'methods': ['method', 'descent'],
  'methods/active_set': ['free_factor', 'box_qp', 'cholesky_qp', 'qr_qp', 'newton'],
  'methods/interior': ['band_system', 'wide_system', 'interior'],
  'methods/lbfgs': ['correlations', 'fsai', 'working_set', 'preconditioner', 'conjugate', 'lbfgs'],
  'solver': [
    'outcome', 'certificate', 'line_search', 'incumbent', 'stopping', 'selection', 'uniqueness',
    'loop',
  ],
  'bindings': ['queue', 'driver', 'evaluation', 'block', 'sharing', 'elementwise', 'probes'],
  '': ['api'],
}
extras = {
  'threads': openmp,
  'api': declare_dependency(compile_args: '-DSEMILOG_VERSION="@0@"'.format(version)),
}
foreach layer, names : layers
  folder = layer == '' ? 'semilog/_core' : 'semilog/_core' / layer
  foreach name : names
    py.extension_module(
      name, folder / name + '.pyx',
      cython_args: cython_args + ['--module-name', (folder / name).replace('/', '.')],
      c_args: c_args, dependencies: [libm, numpy, extras.get(name, [])],
      subdir: folder, install: true,
    )
  endforeach
endforeach

# One source, built once per instruction set. dispatch.pyx picks among them at import.
levels = {'baseline': []}
vector_math = []
if host_machine.cpu_family() == 'x86_64'
  levels += {
    'avx2': ['-mavx2', '-mfma'],
    'avx512': ['-mavx2', '-mfma', '-mavx512f', '-mavx512dq', '-mavx512vl', '-mavx512bw'],
  }
  libmvec = cc.find_library('mvec', required: false)
  if libmvec.found()
    vector_math = declare_dependency(dependencies: libmvec, compile_args: '-DHAVE_LIBMVEC')
  endif
endif

foreach level, flags : levels
  if level in get_option('levels')
    py.extension_module(
      'kernels_' + level, 'kernels/kernels.pyx',
      cython_args: cython_args + ['--module-name', 'semilog._core.runtime.kernels_' + level],
      c_args: c_args + flags + ['-ffp-contract=fast'], include_directories: 'kernels',
      dependencies: [libm, vector_math],
      subdir: 'semilog/_core/runtime', install: true,
    )
  endif
endforeach
