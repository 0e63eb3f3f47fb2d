# The libraries that Spool uses. The system's copy is taken if it is new enough. Otherwise a pinned
# release is fetched, or read from the folder that -DFETCHCONTENT_SOURCE_DIR_<NAME> gives.

include(CheckCXXSourceCompiles)
include(FetchContent)
if(POLICY CMP0135)
  cmake_policy(SET CMP0135 NEW)  # fetched files get the time of their unpacking
endif()

# fetch(NAME PACKAGES ARCHIVE SHA256 [OPTION...]) gets a release, from GitHub unless ARCHIVE is a whole
# address, and sets `fetched` to its folder. PACKAGES says what a user could install instead.
function(fetch name packages archive hash)
  string(TOUPPER ${name} capitals)
  if(NOT FETCHCONTENT_SOURCE_DIR_${capitals})
    message(NOTICE "Fetching ${archive}, since ${name} is missing or too old here. "
      "Without a network, install ${packages}.")
  endif()
  if(NOT archive MATCHES "^https:")
    set(archive https://github.com/${archive})
  endif()
  FetchContent_Declare(${name} URL ${archive} URL_HASH SHA256=${hash} ${ARGN})
  FetchContent_MakeAvailable(${name})
  set(fetched ${${name}_SOURCE_DIR} PARENT_SCOPE)
endfunction()

# fetch_headers(TARGET FOLDER NAME ...) fetches a library that is only the headers in its FOLDER.
function(fetch_headers target folder)
  fetch(${ARGN} SOURCE_SUBDIR no-cmake-project)
  add_library(${target} INTERFACE IMPORTED)
  target_include_directories(${target} INTERFACE ${fetched}/${folder})
endfunction()

# fetch_library(NAME ...) fetches a library whose own CMake files build it, as the static target
# NAME::NAME, and install it beside Spool.
function(fetch_library name)
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)  # these two let variables set the library's options
  set(CMAKE_POLICY_DEFAULT_CMP0126 NEW)
  set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)
  set(CMAKE_POSITION_INDEPENDENT_CODE ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "")
  set(FMT_INSTALL ON)
  foreach(option BUILD_SHARED_LIBS FMT_MODULE HWY_ENABLE_CONTRIB HWY_ENABLE_EXAMPLES HWY_ENABLE_TESTS)
    set(${option} OFF)
  endforeach()
  fetch(${ARGV})
  if(NOT TARGET ${name}::${name})
    add_library(${name}::${name} ALIAS ${name})
  endif()
  get_target_property(headers ${name} INTERFACE_INCLUDE_DIRECTORIES)
  set_target_properties(${name} PROPERTIES INTERFACE_SYSTEM_INCLUDE_DIRECTORIES "${headers}")
  get_directory_property(targets DIRECTORY ${fetched} BUILDSYSTEM_TARGETS)
  # Only the libraries: Highway also has CTest's targets, which update sources and upload results.
  foreach(target ${targets})
    get_target_property(type ${target} TYPE)
    if(type STREQUAL STATIC_LIBRARY)
      list(APPEND fetched_libraries ${target})
    endif()
  endforeach()
  set(fetched_libraries ${fetched_libraries} PARENT_SCOPE)
endfunction()

function(report_missing name packages)
  message(FATAL_ERROR "Spool needs ${name}. Install ${packages}.")
endfunction()

find_package(Threads REQUIRED)

find_package(ZLIB QUIET)
if(NOT ZLIB_FOUND)
  report_missing(zlib "zlib1g-dev (Debian, Ubuntu) or zlib-devel (Fedora)")
endif()

# Debian's CMake package for libzip would need libzip's programs too.
find_library(SPOOL_zip_LIBRARY zip)
find_path(SPOOL_zip_INCLUDE zip.h)
if(NOT SPOOL_zip_LIBRARY OR NOT SPOOL_zip_INCLUDE)
  report_missing(libzip "libzip-dev (Debian, Ubuntu) or libzip-devel (Fedora)")
endif()

set(fmt_target fmt::fmt)
if(NOT TARGET fmt::fmt)
  find_package(fmt 9 QUIET)
  if(fmt_FOUND)
    # A compiled fmt serves only the C++ library that it was built with: not libc++, on most systems.
    set(CMAKE_REQUIRED_LIBRARIES fmt::fmt)
    check_cxx_source_compiles("#include <fmt/format.h>
      int main() { return fmt::format(\"{}\", 1).empty(); }" SPOOL_FMT_LINKS)
    unset(CMAKE_REQUIRED_LIBRARIES)
    if(NOT SPOOL_FMT_LINKS)
      set(fmt_target fmt::fmt-header-only)
    endif()
  else()
    fetch_library(fmt "version 9 or later of libfmt-dev (Debian, Ubuntu) or fmt-devel (Fedora)"
      fmtlib/fmt/archive/12.2.0.tar.gz 8b852bb5aa6e7d8564f9e81394055395dd1d1936d38dfd3a17792a02bebd7af0)
  endif()
endif()

find_package(hwy 1.0 QUIET)
if(NOT TARGET hwy::hwy)
  fetch_library(hwy "version 1.0 or later of libhwy-dev (Debian, Ubuntu) or highway-devel (Fedora)"
    google/highway/archive/refs/tags/1.4.0.tar.gz e72241ac9524bb653ae52ced768b508045d4438726a303f10181a38f764a453c)
endif()

find_package(nlohmann_json 3.11 QUIET)
if(NOT TARGET nlohmann_json::nlohmann_json)
  fetch_headers(nlohmann_json::nlohmann_json include
    nlohmann_json "version 3.11 or later of nlohmann-json3-dev (Debian, Ubuntu) or json-devel (Fedora)"
    nlohmann/json/archive/v3.12.0.tar.gz 4b92eb0c06d10683f7447ce9406cb97cd4b453be18d7279320f7b2f025c10187)
endif()

find_package(FastFloat QUIET)
if(NOT TARGET FastFloat::fast_float)
  fetch_headers(FastFloat::fast_float include
    fast_float "libfast-float-dev (Debian, Ubuntu) or fast_float-devel (Fedora)"
    fastfloat/fast_float/archive/v8.1.0.tar.gz 4bfabb5979716995090ce68dce83f88f99629bc17ae280eae79311c5340143e1)
endif()

# Eigen's own CMake package takes only the major version that was asked for.
find_path(SPOOL_EIGEN_INCLUDE Eigen/src/Core/IndexedView.h PATH_SUFFIXES eigen3)  # new in 3.4
if(NOT SPOOL_EIGEN_INCLUDE)
  fetch(eigen "version 3.4 or later of libeigen3-dev (Debian, Ubuntu) or eigen3-devel (Fedora)"
    https://gitlab.com/libeigen/eigen/-/archive/3.4.0/eigen-3.4.0.tar.gz
    8586084f71f9bde545ee7fa6d00288b264a2b7ac3607b974e54d13e7162c1c72 SOURCE_SUBDIR no-cmake-project)
  set(SPOOL_EIGEN_INCLUDE ${fetched})
endif()

# Not every system's packages of these two have CMake files.
find_path(SPOOL_PROTOZERO_INCLUDE protozero/pbf_writer.hpp)
if(NOT SPOOL_PROTOZERO_INCLUDE)
  fetch(protozero "libprotozero-dev (Debian, Ubuntu) or protozero-devel (Fedora)"
    mapbox/protozero/archive/v1.7.1.tar.gz 27e0017d5b3ba06d646a3ec6391d5ccc8500db821be480aefd2e4ddc3de5ff99
    SOURCE_SUBDIR no-cmake-project)
  set(SPOOL_PROTOZERO_INCLUDE ${fetched}/include)
endif()
find_path(SPOOL_DLPACK_INCLUDE dlpack/dlpack.h)
if(NOT SPOOL_DLPACK_INCLUDE)
  fetch(dlpack "libdlpack-dev (Debian, Ubuntu)"
    dmlc/dlpack/archive/v1.3.tar.gz f3d567f885f6c142183afc91a58873b31d0e0b36faa2e45c232b98c74596404f
    SOURCE_SUBDIR no-cmake-project)
  set(SPOOL_DLPACK_INCLUDE ${fetched}/include)
endif()

if(SPOOL_USE_XBYAK)
  find_path(SPOOL_XBYAK_INCLUDE xbyak/xbyak.h)
  if(NOT SPOOL_XBYAK_INCLUDE)
    fetch(xbyak "libxbyak-dev (Debian, Ubuntu) or xbyak-devel (Fedora), or set -DSPOOL_USE_XBYAK=OFF"
      herumi/xbyak/archive/v7.37.tar.gz eb66c5d23d3983dd855cb230e0dcb02fa24307bdfa826844ec94491a344aacaf
      SOURCE_SUBDIR no-cmake-project)
    set(SPOOL_XBYAK_INCLUDE ${fetched})
  endif()
endif()

# libbacktrace comes with most builds of GCC, in a folder that other compilers search only for libraries.
find_path(SPOOL_BACKTRACE_INCLUDE backtrace.h HINTS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES} PATH_SUFFIXES include)
find_library(SPOOL_BACKTRACE_LIBRARY backtrace HINTS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES})
set(has_libbacktrace ON)
if(NOT SPOOL_BACKTRACE_INCLUDE OR NOT SPOOL_BACKTRACE_LIBRARY)
  message(NOTICE "Skipping the source lines in the errors of a FiniteCheck: they need libbacktrace.")
  set(has_libbacktrace OFF)
endif()

if(SPOOL_BUILD_APPS)
  find_package(CLI11 2.1 QUIET)
  if(NOT TARGET CLI11::CLI11)
    fetch_headers(CLI11::CLI11 include
      CLI11 "version 2.1 or later of libcli11-dev (Debian, Ubuntu) or cli11-devel (Fedora)"
      CLIUtils/CLI11/archive/v2.7.2.tar.gz 46eef3101da70852ec7af026e09d485ccee81813331c8c6052d39344443b83da)
  endif()
endif()

if(SPOOL_BUILD_APPS AND SPOOL_BUILD_TESTS)
  find_package(doctest 2.4 QUIET)
  if(NOT TARGET doctest::doctest)
    fetch_headers(doctest::doctest .
      doctest "version 2.4 or later of doctest-dev (Debian, Ubuntu) or doctest-devel (Fedora)"
      onqtam/doctest/archive/v2.5.2.zip 988fd276cd1c2786790776cd8d9715766d21b45718256bff123a30379a6352a7)
  endif()
endif()
