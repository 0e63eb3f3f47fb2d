# A project of its own that uses Spool. Copy this folder to start yours.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

set(SPOOL_GIT_URL "" CACHE STRING "A repository to fetch Spool from, instead of finding it installed")
set(SPOOL_GIT_TAG HEAD CACHE STRING "The branch, tag or commit to fetch")

if(SPOOL_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(spool GIT_REPOSITORY ${SPOOL_GIT_URL} GIT_TAG ${SPOOL_GIT_TAG})
  FetchContent_MakeAvailable(spool)
else()
  find_package(spool REQUIRED)
endif()

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE spool::spool)
