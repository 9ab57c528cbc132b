#!/usr/bin/env bash
# Runs mpirun on localhost only, with a 60 s timeout. Works as any user, on any number of cores, and in a container.
# usage: launch.sh RANKS PROGRAM [ARGUMENT ...]
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_btl_vader_single_copy_mechanism=none OMPI_MCA_oob_tcp_if_include=lo
export OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_odls_base_sigkill_timeout=0
export ASAN_OPTIONS=${ASAN_OPTIONS:-}:detect_leaks=0 # Open MPI does not free all memory at exit
exec timeout 60 mpirun --oversubscribe --bind-to none -n "$@" </dev/null
