# The library: core/, layers/ and backends/cpu/, as the target spool::spool.

find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(FastFloat REQUIRED)
find_package(ZLIB REQUIRED)
find_package(hwy 1.0 REQUIRED)
find_package(Threads REQUIRED)
# libbacktrace comes with GCC, in a folder of its own that other compilers search only for libraries.
find_path(SPOOL_BACKTRACE_INCLUDE backtrace.h HINTS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES} PATH_SUFFIXES include REQUIRED)

# Headers sit beside their sources, and are included as <spool/core/...> through these links.
set(include_root ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${include_root}/spool)
foreach(path core layers backends layers/spool.h)
  cmake_path(GET path FILENAME name)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${path} ${include_root}/spool/${name} SYMBOLIC)
endforeach()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS core/*.cpp layers/*.cpp backends/cpu/*.cpp)
if(SPOOL_USE_XBYAK)
  list(FILTER sources EXCLUDE REGEX "/no_machine_code.cpp$")
else()
  list(FILTER sources EXCLUDE REGEX "/backends/cpu/replay/machine_code/")
endif()
add_library(spool_library ${sources})
set_target_properties(spool_library PROPERTIES OUTPUT_NAME spool POSITION_INDEPENDENT_CODE ON)
target_compile_features(spool_library PUBLIC cxx_std_20)
target_include_directories(spool_library PUBLIC
  $<BUILD_INTERFACE:${include_root}> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_options(spool_library PRIVATE -idirafter${SPOOL_BACKTRACE_INCLUDE})
# Formulas round as they are written, and functions may be inlined although the code is PIC.
target_compile_options(spool_library PRIVATE -ffp-contract=off -fno-math-errno -fno-semantic-interposition)
# Processors with SSSE3 but no SSE4 are too rare to compile every kernel once more for.
set(highway_targets HWY_DISABLED_TARGETS=HWY_SSSE3)
target_compile_definitions(spool_library PRIVATE ${highway_targets})
target_link_libraries(spool_library
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE ZLIB::ZLIB backtrace hwy::hwy ${CMAKE_DL_LIBS}
    $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> $<BUILD_INTERFACE:FastFloat::fast_float>)

# For a library without a usable CMake package. An installed Spool names it, and not its path here.
function(link_plain name header)
  find_library(SPOOL_${name}_LIBRARY ${name} REQUIRED)
  find_path(SPOOL_${name}_INCLUDE ${header} REQUIRED)
  target_include_directories(spool_library SYSTEM PRIVATE ${SPOOL_${name}_INCLUDE})
  target_link_libraries(spool_library PRIVATE $<BUILD_INTERFACE:${SPOOL_${name}_LIBRARY}> $<INSTALL_INTERFACE:${name}>)
endfunction()
link_plain(zip zip.h)  # Debian's package needs libzip's programs too
if(SPOOL_USE_XBYAK)
  find_path(SPOOL_XBYAK_INCLUDE xbyak/xbyak.h REQUIRED)
  target_include_directories(spool_library SYSTEM PRIVATE ${SPOOL_XBYAK_INCLUDE})
endif()
if(SPOOL_USE_FFTW)
  link_plain(fftw3f fftw3.h)
  link_plain(fftw3 fftw3.h)
  target_compile_definitions(spool_library PRIVATE SPOOL_USE_FFTW)
  # It converts each row to and from FFTW's layout.
  set_source_files_properties(backends/cpu/fft.cpp PROPERTIES
    COMPILE_OPTIONS ${kernel_options} SKIP_UNITY_BUILD_INCLUSION ON)
endif()

compile_together(spool_library engine core/tensor core/backend core/runtime core/layer core/tape)
compile_together(spool_library rest core/formula core/train core/files core/debug)
compile_together(spool_library replay core/replay)
compile_together(spool_library parallel core/parallel)
compile_together(spool_library maps layers/elementwise layers/reduction layers/normalization layers/loss layers/indexing)
compile_together(spool_library structures layers/shape layers/linear layers/image layers/sketch layers/recurrent)
compile_together(spool_library modules layers)
compile_together(spool_library cpu backends/cpu backends/cpu/formula)
compile_together(spool_library machine_code backends/cpu/replay backends/cpu/replay/machine_code)

# Layers and backends register themselves, so nothing refers to their object files and a linker
# would leave them out of a static link.
add_library(spool INTERFACE)
add_library(spool::spool ALIAS spool)
if(BUILD_SHARED_LIBS)
  target_link_libraries(spool INTERFACE spool_library)
else()
  target_link_libraries(spool INTERFACE
    "$<BUILD_INTERFACE:$<LINK_LIBRARY:WHOLE_ARCHIVE,spool_library>>"
    "$<INSTALL_INTERFACE:$<LINK_LIBRARY:WHOLE_ARCHIVE,spool::spool_library>>")
endif()
