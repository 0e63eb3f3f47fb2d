# Each is one source file, and becomes bin/examples/<name>.
add_custom_target(examples)
foreach(name gan gpt llm own_layer pinn ppo resnet sequences)
  add_executable(example-${name} ${name}.cpp)
  target_link_libraries(example-${name} PRIVATE spool_app_support)
  # The time goes into the library, and CLI11 takes long to optimize.
  target_compile_options(example-${name} PRIVATE -O0)
  set_target_properties(example-${name} PROPERTIES
    OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/examples)
  add_dependencies(examples example-${name})
endforeach()
target_link_libraries(example-llm PRIVATE nlohmann_json::nlohmann_json)
target_sources(example-resnet PRIVATE ../sketch/dataset.cpp)
