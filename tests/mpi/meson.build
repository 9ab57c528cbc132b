if mpi_dep.found() and find_program('mpirun', required: false).found()
  launch = find_program('launch.sh')
  program = executable('test_mpi', 'consistency_test.cpp', 'evaluation_test.cpp', 'steps_test.cpp', 'tasks_test.cpp', dependencies: support_dep, override_options: test_options)
  foreach ranks : ['2', '3']
    test('mpi_' + ranks, launch, args: [ranks, program], timeout: 120)
  endforeach
  program = executable('mpi_job', 'job.cpp', dependencies: [luge_dep, mpi_dep], override_options: test_options)
  test('mpi_jobs', find_program('jobs.sh'), args: program, timeout: 300)
  program = executable('mpi_thread_level', 'thread_level.cpp', dependencies: [luge_dep, mpi_dep], override_options: test_options)
  foreach level : ['single', 'serialized']
    test('mpi_thread_' + level, launch, args: ['2', program, level], timeout: 120)
  endforeach
endif
