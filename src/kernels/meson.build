sources += files(
  'attention.cpp',
  'blas.cpp',
  'cell.cpp',
  'conv.cpp',
  'copy.cpp',
  'gemm.cpp',
  'math.cpp',
  'norm.cpp',
  'pool.cpp',
  'recurrent.cpp',
  'reduce.cpp',
  'tile.cpp',
)
