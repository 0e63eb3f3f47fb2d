find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

# `main` and the checks, for both programs of tests.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(spool_test_support OBJECT ${sources})
target_include_directories(spool_test_support PUBLIC .)
target_link_libraries(spool_test_support PUBLIC spool::spool doctest::doctest hwy::hwy)
target_compile_definitions(spool_test_support PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS ${highway_targets})
# Optimizing the tests takes far longer than it saves.
target_compile_options(spool_test_support PUBLIC -O0)
compile_together(spool_test_support support ${CMAKE_CURRENT_SOURCE_DIR})

file(GLOB sources CONFIGURE_DEPENDS core/*.cpp layers/*.cpp layers/table/*.cpp backends/*.cpp cuda/*.cpp)
add_executable(spool-tests ${sources})
target_link_libraries(spool-tests PRIVATE spool_test_support ZLIB::ZLIB)
target_include_directories(spool-tests PRIVATE ../apps)
target_include_directories(spool-tests SYSTEM PRIVATE ${SPOOL_DLPACK_INCLUDE})

# QEMU stops on an assertion of its own when threads start after a fork.
set(exclusions "")
if(CMAKE_CROSSCOMPILING_EMULATOR)
  set(exclusions "--test-case-exclude=*of a fork*")
endif()
foreach(folder core layers backends)
  compile_together(spool-tests ${folder} ${folder})
  add_test(NAME ${folder} COMMAND spool-tests --source-file=*/tests/${folder}/* ${exclusions})
endforeach()
# Where there is AMX, it takes the large products that vectors do elsewhere.
add_test(NAME backends-without-amx COMMAND spool-tests --source-file=*/tests/backends/* --test-case=*product*)
set_tests_properties(backends-without-amx PROPERTIES ENVIRONMENT SPOOL_AMX=off)

compile_together(spool-tests layers layers/table)
compile_together(spool-tests cuda cuda)
# It has the names of the layer table, which other tests in its folder use for their own.
set_source_files_properties(core/onnx_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_executable(spool-parity parity/gradients.cpp)
target_include_directories(spool-parity PRIVATE ../apps)
target_link_libraries(spool-parity PRIVATE spool::spool nlohmann_json::nlohmann_json)
target_compile_options(spool-parity PRIVATE -O0)

# PyTorch's operators as calls of Spool: for `./run conformance`, and for a stored sample of its cases.
add_library(spool_operators OBJECT conformance/case.cpp conformance/operators.cpp)
target_include_directories(spool_operators PUBLIC .)
target_link_libraries(spool_operators PUBLIC spool::spool)
target_compile_options(spool_operators PUBLIC -O0)
compile_together(spool_operators conformance conformance)
target_link_libraries(spool-tests PRIVATE spool_operators)
add_executable(spool-conformance conformance/main.cpp)
target_link_libraries(spool-conformance PRIVATE spool_operators)

add_executable(debugged debugging/debugged.cpp)
target_link_libraries(debugged PRIVATE spool::spool)
target_compile_options(debugged PRIVATE -g1 -O2)

set(python ${Python3_EXECUTABLE} -B)
set(spool_command $<TARGET_FILE:spool_program>)
if(CMAKE_CROSSCOMPILING_EMULATOR)
  set(spool_command ${CMAKE_CURRENT_BINARY_DIR}/emulated-spool)
  file(GENERATE OUTPUT ${spool_command}
    CONTENT "#!/bin/sh\nexec $<JOIN:${CMAKE_CROSSCOMPILING_EMULATOR}, > '$<TARGET_FILE:spool_program>' \"$@\"\n"
    FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
endif()
add_test(NAME golden WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/golden COMMAND ${python} check.py ${spool_command} data)
file(GLOB scripts CONFIGURE_DEPENDS apps/test_*.py)
foreach(script ${scripts})
  cmake_path(GET script STEM name)
  string(REPLACE test_ apps/ name ${name})
  add_test(NAME ${name} COMMAND ${python} ${script})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT SPOOL_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
endforeach()
if(NOT has_libbacktrace)
  set_property(TEST apps/debugging APPEND PROPERTY ENVIRONMENT SPOOL_LACKS_LIBBACKTRACE=1)
endif()

# The C++ on each of these pages, block after block, is one program.
foreach(page README.md docs/tutorial.md docs/guide.md docs/derivatives.md docs/replay.md docs/debugging.md docs/writing-a-layer.md
    docs/writing-a-backend.md docs/cuda.md docs/cuda-libraries.md docs/data-parallel.md
    docs/onnx.md docs/buffers.md docs/watching.md)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${page})
  file(READ ${PROJECT_SOURCE_DIR}/${page} text)
  set(code "")
  while(text MATCHES "```cpp\n([^`]*)```(.*)")
    string(APPEND code "${CMAKE_MATCH_1}")
    set(text "${CMAKE_MATCH_2}")
  endwhile()
  cmake_path(GET page STEM name)
  file(GENERATE OUTPUT ${name}.cpp CONTENT "${code}")
  add_executable(page-${name} ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  target_link_libraries(page-${name} PRIVATE spool::spool)
  target_compile_options(page-${name} PRIVATE -O0)
  set_target_properties(page-${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_test(NAME ${page} COMMAND page-${name})
endforeach()

target_include_directories(page-buffers SYSTEM PRIVATE ${SPOOL_EIGEN_INCLUDE} ${SPOOL_DLPACK_INCLUDE})

if(TARGET spool-cuda)
  add_subdirectory(simulated)
  include(cuda/tests.cmake)
else()
  # CTest lists it among the tests that did not run.
  add_test(NAME cuda/needs-the-toolkit COMMAND ${CMAKE_COMMAND} -E false)
  set_tests_properties(cuda/needs-the-toolkit PROPERTIES SKIP_RETURN_CODE 1)
endif()

include(interop/tests.cmake)
include(ranks/tests.cmake)
include(release/tests.cmake)
include(warnings/tests.cmake)

# For builds that are slow to make: all but the examples, the benchmark, the planted faults and the
# frozen release.
get_property(targets DIRECTORY PROPERTY BUILDSYSTEM_TARGETS)
list(FILTER targets EXCLUDE REGEX "^(release-|planted_|spool-parity|spool-conformance|spool-mishaps)")
add_custom_target(quick_tests)
add_dependencies(quick_tests ${targets} spool_program spool-ntm_program spool-sketch_program)

# Tests run side by side, so each has one thread unless it asks for more.
get_property(all_tests DIRECTORY PROPERTY TESTS)
set_property(TEST ${all_tests} APPEND PROPERTY ENVIRONMENT OMP_NUM_THREADS=1)
