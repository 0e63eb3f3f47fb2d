# What Spool hands to other projects, as their own Python packages read it. A script whose packages
# are missing ends with status 77, and CTest lists it as skipped.

set(names onnx tensorboard)
# A build with a sanitizer leaves out the examples, and Python could not load its libraries.
if(NOT SPOOL_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  add_library(dlpack-bridge MODULE ${CMAKE_CURRENT_LIST_DIR}/dlpack_bridge.cpp)
  target_link_libraries(dlpack-bridge PRIVATE spool::spool)
  target_compile_options(dlpack-bridge PRIVATE -O0)
  list(APPEND names dlpack tokenizers)
endif()
foreach(name ${names})
  add_test(NAME interop/${name} COMMAND ${python} ${CMAKE_CURRENT_LIST_DIR}/test_${name}.py)
  set_tests_properties(interop/${name} PROPERTIES SKIP_RETURN_CODE 77
    ENVIRONMENT "SPOOL_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY};PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}/apps")
endforeach()
