# The part of tests.cmake that is about Spool's own kernels and graphs.

# sm_75 has no instruction that rounds to bf16.
add_backend_test(sm_75 ${on_device} "--test-case=bf16 is rounded*,formulas in a half type*")
set_property(TEST cuda/sm_75 APPEND PROPERTY ENVIRONMENT SIMULATED_ARCHITECTURE=75)
add_backend_test(costs ${python} ${CMAKE_CURRENT_LIST_DIR}/test_costs.py)

plant(overhanging-tile device/team.cuh "column >= columns || line >= lines" "column >= columns"
  "any formula takes tiles*" "element [0-9]+ is")
plant(swapped-halves device/elements.cuh "floats_to_bf16(first, second)" "floats_to_bf16(second, first)"
  "bf16 is rounded*" "NOT correct")
plant(shared-blocks device/place.cuh "block % blocks," "blockIdx.x,"
  "formulas that share a launch*" "element [0-9]+ is")
plant(unjoined-branch branches.cpp "if (!ends.empty()) await_nodes(stream, ends);" "ends.resize(1); if (!start.empty()) await_nodes(stream, ends);"
  "branches of a graph*" "element [0-9]+ is")
plant(shared-temporary section.cpp "entry.second.takes_temporaries()" "false"
  "branches of a graph*" "element [0-9]+ is")
plant(stale-half-copy half_copies.cpp "copy->is_fresh = false;" "(void)copy;"
  "a kept copy follows*" "element [0-9]+ is")
plant(split-pack pooling.cpp "image.size(1) % width != 0" "image.size(1) < 2"
  "the kernels of max pooling*" "element [0-9]+ is")

# The bundle's profiler.
if(TARGET CUDA::cupti)
  add_library(spool-kernel-times MODULE bundle/kernel_times.cpp)
  target_compile_features(spool-kernel-times PRIVATE cxx_std_20)
  target_link_libraries(spool-kernel-times PRIVATE CUDA::cupti)
  add_dependencies(spool-tests spool-kernel-times)
endif()
