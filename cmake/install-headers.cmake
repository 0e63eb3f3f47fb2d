# Installs the public headers of ${spool_source}, and those that they include, in ${spool_headers}.
# A header is public unless it opens spool::detail and no other namespace.

cmake_policy(VERSION 3.22)
cmake_path(ABSOLUTE_PATH spool_headers BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})
file(GLOB_RECURSE headers RELATIVE ${spool_source} ${spool_source}/core/*.h ${spool_source}/layers/*.h)

set(waiting "")
foreach(header ${headers})
  file(READ ${spool_source}/${header} text)
  string(REGEX REPLACE "\nnamespace spool::detail[ :]" "" rest "${text}")
  if(rest STREQUAL text OR rest MATCHES "\nnamespace ")
    list(APPEND waiting ${header})
  endif()
endforeach()

set(done spool.h)  # another name for layers/spool.h
while(waiting)
  list(POP_FRONT waiting header)
  if(header IN_LIST done)
    continue()
  endif()
  list(APPEND done ${header})
  cmake_path(GET header PARENT_PATH folder)
  if(header STREQUAL layers/spool.h)
    set(folder "")
  endif()
  file(INSTALL ${spool_source}/${header} DESTINATION ${spool_headers}/${folder})
  file(STRINGS ${spool_source}/${header} included REGEX "^#include \"spool/")
  list(TRANSFORM included REPLACE "^#include \"spool/([^\"]+)\".*" "\\1")
  list(APPEND waiting ${included})
endwhile()
