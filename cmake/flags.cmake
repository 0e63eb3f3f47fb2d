# Flags for Spool's own code. None of them reaches a project that uses Spool.

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
  message(WARNING "This is GCC ${CMAKE_CXX_COMPILER_VERSION}, and Spool is tested with 12 and later. "
    "If it fails, install g++-12, and configure a new build folder with CXX=g++-12.")
endif()

add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wnon-virtual-dtor -Woverloaded-virtual)
# GCC 12 reports overlaps inside std::string that cannot happen.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_options(-Wno-restrict)
endif()
# GCC takes every source of a unity build for a header.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  add_compile_options(-Wno-subobject-linkage)
endif()
if(SPOOL_WERROR)
  add_compile_options(-Werror)
endif()

# Most of Spool loops over a few axes or operands, where vector loops only add set-up.
add_compile_options(-fno-tree-vectorize)
set(kernel_options -ftree-vectorize)

# A project that fetches Spool and names no build type should still get a fast one.
add_compile_options($<$<CONFIG:>:-O2>)

if(SPOOL_SANITIZE)
  add_compile_options(-fsanitize=${SPOOL_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${SPOOL_SANITIZE})
endif()
