sources += files(
  'buckets.cpp',
  'collectives.cpp',
  'transport.cpp',
  'world.cpp',
)

mpi_dep = dependency('ompi-c', required: get_option('mpi'), include_type: 'system')
if mpi_dep.found()
  private_deps += mpi_dep
  feature_flags += '-DLUGE_HAS_MPI'
endif
