# Data parallelism: in one process, and in real ones under Open MPI's mpirun.

file(GLOB sources CONFIGURE_DEPENDS ranks/*_test.cpp)
add_executable(spool-rank-tests ${sources})
target_link_libraries(spool-rank-tests PRIVATE spool_test_support)
add_test(NAME ranks/1 COMMAND spool-rank-tests)

if(NOT TARGET spool-mpi OR NOT MPIEXEC_EXECUTABLE)
  add_test(NAME ranks/needs-mpi COMMAND ${CMAKE_COMMAND} -E false)
  set_tests_properties(ranks/needs-mpi PROPERTIES SKIP_RETURN_CODE 1)
  return()
endif()

add_executable(spool-mishaps ranks/mishaps.cpp)
target_link_libraries(spool-mishaps PRIVATE spool::spool)
target_compile_options(spool-mishaps PRIVATE -O0)

# These are --allow-run-as-root and --oversubscribe. Open MPI frees little at exit.
set(under_mpi OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
  PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe LSAN_OPTIONS=detect_leaks=0 SPOOL_MPIRUN=${MPIEXEC_EXECUTABLE})

foreach(count 2 3)
  add_test(NAME ranks/${count} COMMAND ${MPIEXEC_EXECUTABLE} -n ${count} $<TARGET_FILE:spool-rank-tests>)
endforeach()
add_test(NAME ranks/programs COMMAND ${python} ${CMAKE_CURRENT_LIST_DIR}/test_programs.py)
set(names ranks/2 ranks/3 ranks/programs)
# A sanitizer's dlopen does not search the program's run path.
set_property(TEST ${names} PROPERTY ENVIRONMENT LD_LIBRARY_PATH=${CMAKE_LIBRARY_OUTPUT_DIRECTORY}
  SPOOL_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY} PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}/apps)

if(TARGET spool-cuda-ranks)
  add_backend_test(ranks ${MPIEXEC_EXECUTABLE} -n 2 $<TARGET_FILE:spool-rank-tests> --device=cuda)
  add_backend_test(job ${python} ${CMAKE_CURRENT_LIST_DIR}/test_programs.py OnDevices)
  list(APPEND names cuda/ranks cuda/job)
endif()
set_property(TEST ${names} APPEND PROPERTY ENVIRONMENT ${under_mpi})
set_tests_properties(${names} PROPERTIES PROCESSORS 2 TIMEOUT 900)
