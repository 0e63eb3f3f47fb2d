# The CUDA backend's tests, all without a GPU. `./run test -E cuda/` leaves them out.

set(simulated ${CMAKE_CURRENT_BINARY_DIR}/simulated)
# It holds the kernels that were compiled for the simulated device, and their sources.
set(kernel_folder ${CMAKE_CURRENT_BINARY_DIR}/cuda-kernels)
add_custom_command(OUTPUT ${kernel_folder}/made
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${kernel_folder}
  COMMAND ${CMAKE_COMMAND} -E make_directory ${kernel_folder}
  COMMAND ${CMAKE_COMMAND} -E touch ${kernel_folder}/made
  DEPENDS spool-cuda simulated_device)
add_custom_target(forget_old_kernels ALL DEPENDS ${kernel_folder}/made)

# add_simulated_test(NAME BACKEND_FOLDER COMMAND...)
function(add_simulated_test name backend_folder)
  add_test(NAME cuda/${name} COMMAND ${ARGN})
  set_property(TEST cuda/${name} PROPERTY ENVIRONMENT LD_LIBRARY_PATH=${simulated}:${backend_folder}
    XDG_CACHE_HOME=${kernel_folder} SPOOL_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}
    PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}/apps)
endfunction()

# The same for the backend as it is, whose kernels then go to the real NVRTC.
function(add_backend_test name)
  add_simulated_test(${name} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY} ${ARGN})
  set_property(TEST cuda/${name} APPEND PROPERTY ENVIRONMENT SIMULATED_PROGRAMS=${kernel_folder}/programs)
  set_tests_properties(cuda/${name} PROPERTIES FIXTURES_SETUP cuda_programs)
endfunction()

set(on_device spool-tests --device=cuda --test-suite-exclude=heavy)
add_backend_test(table ${on_device} --source-file=*/layers/generic_test.cpp)
add_backend_test(layers ${on_device} --source-file=*/tests/layers/* --source-file-exclude=*/generic_test.cpp)
add_backend_test(kernels ${on_device} --source-file=*/tests/backends/*)
add_backend_test(backend ${on_device} --source-file=*/tests/cuda/*)
add_backend_test(golden ${python} ${CMAKE_CURRENT_SOURCE_DIR}/golden/check.py
  $<TARGET_FILE:spool_program> ${CMAKE_CURRENT_SOURCE_DIR}/golden/data --device cuda)
add_backend_test(programs ${python} ${CMAKE_CURRENT_LIST_DIR}/test_programs.py)
set_tests_properties(cuda/table PROPERTIES COST 100)

add_test(NAME cuda/nvrtc COMMAND ${python} ${CMAKE_CURRENT_LIST_DIR}/compile_with_nvrtc.py
  ${CUDA_nvrtc_LIBRARY} ${kernel_folder}/programs)
set_tests_properties(cuda/nvrtc PROPERTIES FIXTURES_REQUIRED cuda_programs COST 50)

# A program that has no Spool opens a module that has, as Python opens an extension.
add_library(spool-extension MODULE cuda/extension/extension.cpp)
target_link_libraries(spool-extension PRIVATE spool::spool)
target_compile_options(spool-extension PRIVATE -O0)
add_executable(spool-extension-host cuda/extension/host.cpp)
target_link_libraries(spool-extension-host PRIVATE ${CMAKE_DL_LIBS})
add_simulated_test(extension ${CMAKE_LIBRARY_OUTPUT_DIRECTORY} spool-extension-host $<TARGET_FILE:spool-extension>)

# add_changed_backend(NAME FILE RIGHT WRONG) builds a backend, in planted/NAME, in whose FILE the text
# RIGHT has become WRONG.
function(add_changed_backend name file right wrong)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/planted/${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${cuda_folder}/${file})
  file(READ ${cuda_folder}/${file} text)
  string(REPLACE "${right}" "${wrong}" planted "${text}")
  if(planted STREQUAL text)
    message(FATAL_ERROR "The fault '${name}' cannot be planted: ${file} no longer has: ${right}")
  endif()
  file(CONFIGURE OUTPUT ${folder}/${file} CONTENT "@planted@" @ONLY)
  embed_device_code(${folder}/embedded.cpp ${folder}/device)

  add_library(planted_${name} MODULE ${folder}/embedded.cpp
    "$<FILTER:$<TARGET_OBJECTS:spool_cuda_objects>,EXCLUDE,/${file}>")
  if(file MATCHES "cpp$")
    target_sources(planted_${name} PRIVATE ${folder}/${file})
    set_source_files_properties(${cuda_folder}/${file} TARGET_DIRECTORY spool_cuda_objects
      PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  endif()
  target_link_libraries(planted_${name} PRIVATE spool_cuda_settings)
  target_compile_options(planted_${name} PRIVATE -O0)
  add_dependencies(planted_${name} spool-cuda)
  set_target_properties(planted_${name} PROPERTIES
    OUTPUT_NAME spool-cuda LIBRARY_OUTPUT_DIRECTORY ${folder} EXPORT_COMPILE_COMMANDS OFF)
endfunction()

# Before CUDA 12.8, kernels go through the driver. This change is no fault, so the tests must pass.
add_changed_backend(through-driver kernel_calls.cpp "CUDART_VERSION >= 12080" "0")
target_compile_options(planted_through-driver PRIVATE -Wno-deprecated-declarations)
add_simulated_test(through-driver ${CMAKE_CURRENT_BINARY_DIR}/planted/through-driver ${on_device}
  --source-file=*/cuda/graphs_test.cpp)

# `spool check` passes, and fails on a backend with a planted fault.
set(check $<TARGET_FILE:spool_program> check --device cuda --small)
add_backend_test(check ${check})
add_simulated_test(planted/check ${CMAKE_CURRENT_BINARY_DIR}/planted/lost-bias ${check} "linear of")
set_tests_properties(cuda/planted/check PROPERTIES PASS_REGULAR_EXPRESSION "WRONG.*1 check.s. failed")

# plant(NAME FILE RIGHT WRONG TEST_CASE SYMPTOM) checks that a test case fails with this symptom on
# such a backend.
function(plant name file right wrong test_case symptom)
  add_changed_backend(${name} ${file} "${right}" "${wrong}")
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/planted/${name}:${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
  add_simulated_test(planted/${name} ${folder} ${on_device} --test-case=${test_case})
  set_tests_properties(cuda/planted/${name} PROPERTIES PASS_REGULAR_EXPRESSION "(${symptom}).*FAILURE")
endfunction()

plant(dropped-bounds-check device/team.cuh "if (number_ >= traversal_.across.count) return;" ""
  "rows for part of a warp*" "illegal memory access")
plant(dropped-barrier device/team.cuh "__syncthreads();  // before the next exchange" "//"
  "rows for part of a warp*" "element [0-9]+ is")
plant(missing-synchronization transfers.cpp "stream_.wait();" ""
  "values go to the device*" "THREW|NOT correct")
plant(early-free stream.cpp "Destroyer<cudaStreamSynchronize>()(entry.mapped().get());" ""
  "memory is not freed under*" "THREW|NOT correct")
plant(swapped-operands matmul.cpp "left(b), right(a)" "left(a), right(b)"
  "products of square matrices" "element [0-9]+ is")
plant(lost-bias linear.cpp "POINTER, bias.address()" "POINTER, (bias.defined() ? weight : x).address()"
  "a linear layer adds its bias*" "element [0-9]+ is")
if(TARGET spool-cudnn)
  plant(overwritten-gradient convolution.cpp "request == Request::add" "false"
    "gradients that cuDNN gives*" "element [0-9]+ is")
endif()
plant(freed-temporaries graphs.cpp "pool = graph_pool_.lock();" "pool(&allocator_of(*this), [](Allocator*) {});"
  "a graph keeps its temporaries*" "THREW|NOT correct")
plant(forgotten-fault graphs.cpp "seal();" "(void)seal;"
  "a fault in a graph*" "NOT correct")
include(${CMAKE_CURRENT_LIST_DIR}/kernels.cmake)
