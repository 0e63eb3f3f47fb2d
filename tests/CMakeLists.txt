find_package(doctest 2.4 REQUIRED)
find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

file(GLOB sources CONFIGURE_DEPENDS *.cpp core/*.cpp layers/*.cpp layers/table/*.cpp backends/*.cpp cuda/*.cpp)
add_executable(spool-tests ${sources})
target_include_directories(spool-tests PRIVATE .)
target_link_libraries(spool-tests PRIVATE spool::spool doctest::doctest hwy::hwy ZLIB::ZLIB)
target_compile_definitions(spool-tests PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS ${highway_targets})
# Optimizing the tests takes far longer than it saves.
target_compile_options(spool-tests PRIVATE -O0)

foreach(folder core layers backends)
  compile_together(spool-tests ${folder} ${folder})
  add_test(NAME ${folder} COMMAND spool-tests --source-file=*/tests/${folder}/*)
endforeach()

compile_together(spool-tests layers layers/table)
compile_together(spool-tests cuda cuda)

add_executable(spool-parity parity/gradients.cpp)
target_include_directories(spool-parity PRIVATE ../apps)
target_link_libraries(spool-parity PRIVATE spool::spool)
target_compile_options(spool-parity PRIVATE -O0)

add_executable(debugged debugging/debugged.cpp)
target_link_libraries(debugged PRIVATE spool::spool)
target_compile_options(debugged PRIVATE -g1 -O2)


set(python ${Python3_EXECUTABLE} -B)
add_test(NAME golden WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/golden
  COMMAND ${python} check.py $<TARGET_FILE:spool_program> data)
file(GLOB scripts CONFIGURE_DEPENDS apps/test_*.py)
foreach(script ${scripts})
  cmake_path(GET script STEM name)
  string(REPLACE test_ apps/ name ${name})
  add_test(NAME ${name} COMMAND ${python} ${script})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT SPOOL_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
endforeach()

# The C++ on each of these pages, block after block, is one program.
foreach(page README.md docs/tutorial.md docs/guide.md docs/replay.md docs/debugging.md docs/writing-a-layer.md
    docs/writing-a-backend.md docs/cuda.md docs/data-parallel.md)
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

if(TARGET spool-cuda)
  add_subdirectory(simulated)
  include(cuda/tests.cmake)
else()
  # CTest lists it among the tests that did not run.
  add_test(NAME cuda/needs-the-toolkit COMMAND ${CMAKE_COMMAND} -E false)
  set_tests_properties(cuda/needs-the-toolkit PROPERTIES SKIP_RETURN_CODE 1)
endif()

include(ranks/tests.cmake)

# Tests run side by side, so each has one thread unless it asks for more.
get_property(all_tests DIRECTORY PROPERTY TESTS)
set_property(TEST ${all_tests} APPEND PROPERTY ENVIRONMENT OMP_NUM_THREADS=1)
