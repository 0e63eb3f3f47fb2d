# Programs that were written for a release must keep compiling and working. The folder 0.1.0 has that
# release's manual, examples and their test, as they were. Never edit them: mend Spool instead.

set(frozen ${CMAKE_CURRENT_LIST_DIR}/0.1.0)
set(frozen_bin ${CMAKE_CURRENT_BINARY_DIR}/release)

# add_frozen(FOLDER NAME SOURCE...) builds a program that neither warnings nor clang-tidy apply to.
function(add_frozen folder name)
  add_executable(release-${name} ${ARGN})
  target_link_libraries(release-${name} PRIVATE spool::spool)
  target_include_directories(release-${name} PRIVATE ${frozen})
  target_compile_options(release-${name} PRIVATE -O0 -w)
  set_target_properties(release-${name} PROPERTIES
    OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${frozen_bin}/${folder} EXPORT_COMPILE_COMMANDS OFF)
endfunction()

add_frozen(manual headers ${frozen}/headers.cpp)

# These all begin by including spool.h, which is compiled once for them.
add_frozen(examples own_layer ${frozen}/examples/own_layer.cpp)
target_precompile_headers(release-own_layer PRIVATE <spool/spool.h>)
file(GLOB sources ${frozen}/manual/*.cpp)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_frozen(manual ${name} ${source})
  target_precompile_headers(release-${name} REUSE_FROM release-own_layer)
  add_test(NAME release/${name} COMMAND release-${name} WORKING_DIRECTORY ${frozen_bin}/manual)
endforeach()

foreach(name gpt ppo resnet sequences)
  add_frozen(examples ${name} ${frozen}/examples/${name}.cpp)
  target_link_libraries(release-${name} PRIVATE CLI11::CLI11)
  if(name STREQUAL gpt)
    target_precompile_headers(release-gpt PRIVATE <CLI/CLI.hpp> <spool/spool.h>)
  else()
    target_precompile_headers(release-${name} REUSE_FROM release-gpt)
  endif()
endforeach()
target_sources(release-resnet PRIVATE ${frozen}/sketch/dataset.cpp)
add_test(NAME release/examples COMMAND ${python} ${frozen}/test_examples.py)
set_property(TEST release/examples PROPERTY ENVIRONMENT SPOOL_BIN=${frozen_bin} PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}/apps)
