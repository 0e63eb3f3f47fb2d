# The time goes into the library, so more would only slow the build.
add_compile_options($<$<CONFIG:Release>:-O2>)

file(GLOB sources CONFIGURE_DEPENDS support/*.cpp)
add_library(spool_app_support STATIC ${sources})
target_include_directories(spool_app_support PUBLIC .)
target_link_libraries(spool_app_support PUBLIC spool::spool CLI11::CLI11 PRIVATE nlohmann_json::nlohmann_json)

compile_together(spool_app_support support support)
# CLI11 takes long to optimize, and only reads the command line.
set_source_files_properties(support/command_line.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_UNITY_BUILD_INCLUSION ON)

function(add_program name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${name}_program ${sources})
  set_target_properties(${name}_program PROPERTIES OUTPUT_NAME ${name})
  target_link_libraries(${name}_program PRIVATE spool_app_support)
  set_target_properties(${name}_program PROPERTIES INSTALL_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR}
    BUILD_RPATH ${CMAKE_LIBRARY_OUTPUT_DIRECTORY} spool_has_build_rpath ON)
  install(TARGETS ${name}_program)
  compile_together(${name}_program ${folder} ${folder})
  # It only reads the command line, and CLI11 takes long to optimize.
  set_source_files_properties(${folder}/main.cpp PROPERTIES COMPILE_OPTIONS -O0)
endfunction()

add_program(spool tool)
target_compile_definitions(spool_program PRIVATE SPOOL_TOOL_VERSION="${PROJECT_VERSION}")
add_program(spool-ntm ntm)
add_program(spool-sketch sketch)
add_program(spool-bench bench)

add_subdirectory(examples)
