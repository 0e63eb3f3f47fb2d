# Mistakes that must compile with a warning, beside ordinary code that must get none.
add_test(NAME warnings COMMAND_EXPAND_LISTS
  COMMAND ${python} ${CMAKE_CURRENT_LIST_DIR}/check.py ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only -Wall -Wextra
    -I${PROJECT_BINARY_DIR}/include "-I$<JOIN:$<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>,;-I>")
set_tests_properties(warnings PROPERTIES ENVIRONMENT LC_ALL=C)
