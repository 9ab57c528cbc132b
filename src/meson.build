sources = []
feature_flags = []
foreach layer : ['core', 'kernels', 'autograd', 'ops', 'nn', 'optim', 'mpi', 'io', 'data', 'train']
  subdir(layer)
endforeach
