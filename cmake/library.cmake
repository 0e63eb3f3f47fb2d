# The library: core/, layers/ and backends/cpu/, as the target spool::spool.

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
set_target_properties(spool_library PROPERTIES OUTPUT_NAME spool POSITION_INDEPENDENT_CODE ON
  # Each minor release keeps programs compiling, but may need them compiled again.
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  # Then the static and the shared library are made of the same objects.
  DEFINE_SYMBOL "")
target_compile_features(spool_library PUBLIC cxx_std_20)
target_include_directories(spool_library PUBLIC
  $<BUILD_INTERFACE:${include_root}> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# Formulas round as they are written, and functions may be inlined although the code is PIC.
target_compile_options(spool_library PRIVATE -ffp-contract=off -fno-math-errno -fno-semantic-interposition)
if(SPOOL_SANITIZE)
  # Unoptimized, every vector operation and every element of a container would be a checked call.
  target_compile_options(spool_library PRIVATE -O1)
endif()

# Every kernel is compiled once for each Highway target, so leave out the rare SSSE3 and the variants
# of AVX-512, which have the bits below HWY_AVX3. The kernels keep vectors in arrays, which the
# vectors of SVE and RISC-V do not allow, since their size is not known to the compiler.
set(skipped HWY_SSSE3 "(HWY_AVX3-1)" HWY_SVE HWY_SVE2 HWY_SVE_256 HWY_SVE2_128 HWY_RVV)
list(JOIN skipped | skipped)
set(highway_targets "HWY_DISABLED_TARGETS=(${skipped})")
target_compile_definitions(spool_library PRIVATE ${highway_targets})

# An installed Spool needs none of the libraries that are only headers, and names libzip without its path.
target_include_directories(spool_library SYSTEM PRIVATE ${SPOOL_zip_INCLUDE} ${SPOOL_EIGEN_INCLUDE}
  ${SPOOL_PROTOZERO_INCLUDE} ${SPOOL_DLPACK_INCLUDE})
target_link_libraries(spool_library
  PUBLIC ${fmt_target} Threads::Threads
  PRIVATE ZLIB::ZLIB hwy::hwy ${CMAKE_DL_LIBS} $<BUILD_INTERFACE:${SPOOL_zip_LIBRARY}> $<INSTALL_INTERFACE:zip>
    $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> $<BUILD_INTERFACE:FastFloat::fast_float>)
if(SPOOL_USE_XBYAK)
  target_include_directories(spool_library SYSTEM PRIVATE ${SPOOL_XBYAK_INCLUDE})
endif()
if(has_libbacktrace)
  target_compile_definitions(spool_library PRIVATE SPOOL_HAS_LIBBACKTRACE)
  # Its folder also has GCC's own headers, which must not hide those of another compiler.
  target_compile_options(spool_library PRIVATE -idirafter${SPOOL_BACKTRACE_INCLUDE})
  target_link_libraries(spool_library PRIVATE $<BUILD_INTERFACE:${SPOOL_BACKTRACE_LIBRARY}> $<INSTALL_INTERFACE:backtrace>)
endif()

# See layers/authoring.h.
target_compile_definitions(spool_library PRIVATE SPOOL_OWN_LAYERS)

compile_together(spool_library engine core/tensor core/backend core/runtime core/layer core/tape)
compile_together(spool_library rest core/formula core/train core/data)
compile_together(spool_library files core/files core/debug)
compile_together(spool_library onnx core/files/onnx)
compile_together(spool_library plan core/plan)
compile_together(spool_library replay core/replay)
compile_together(spool_library transforms core/transforms)
compile_together(spool_library parallel core/parallel)
compile_together(spool_library maps layers/elementwise layers/reduction layers/normalization layers/loss layers/indexing)
compile_together(spool_library structures layers/shape layers/linear layers/image layers/sketch layers/recurrent layers/signal)
compile_together(spool_library matrices layers/linear_algebra)
compile_together(spool_library modules layers)
compile_together(spool_library cpu backends/cpu backends/cpu/formula)
compile_together(spool_library machine_code backends/cpu/replay backends/cpu/replay/machine_code)

# The library is to stay small. So code that runs seldom, or mostly waits, is optimized for size,
# and a shared library exports no inline function, of which each user has a copy anyway.
foreach(group files onnx parallel matrices plan)
  set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/spool_library.dir/Unity/unity_${group}_cxx.cxx
    PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)
endforeach()
# Most of these is code that builds formulas once, or words errors, and gains nothing from padding.
set(compact -fno-align-functions -fno-align-loops -fno-reorder-blocks-and-partition)
foreach(group maps structures modules transforms rest)
  set(options ${compact})
  if(NOT group STREQUAL maps)  # the smallest eager calls are inlined there
    list(APPEND options -O2 -freorder-blocks-algorithm=simple)
  endif()
  set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/spool_library.dir/Unity/unity_${group}_cxx.cxx
    PROPERTIES COMPILE_OPTIONS "$<$<AND:$<CONFIG:Release>,$<CXX_COMPILER_ID:GNU>>:${options}>")
endforeach()
# These kernels say themselves what to unroll, and -O3 would add copies of their loops for every target.
set(no_copies -fno-unswitch-loops -fno-ipa-cp-clone -fno-split-loops -fno-version-loops-for-strides -fno-tree-vectorize)
set_property(SOURCE backends/cpu/product.cpp backends/cpu/direct.cpp backends/cpu/narrow_groups.cpp
  backends/cpu/winograd.cpp backends/cpu/winograd_few_tiles.cpp
  APPEND PROPERTY COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:${no_copies}>")
set_property(SOURCE backends/cpu/formula/kernels.cpp backends/cpu/random.cpp
  APPEND PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
set_target_properties(spool_library PROPERTIES VISIBILITY_INLINES_HIDDEN ON)
target_compile_options(spool_library PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-align-jumps>)
target_link_options(spool_library PRIVATE LINKER:--gc-sections LINKER:-Bsymbolic-functions)

add_library(spool INTERFACE)
add_library(spool::spool ALIAS spool)
target_link_libraries(spool INTERFACE spool_library)
add_dependencies(spool spool_library ${fetched_libraries})  # installing needs them all

# Layers and backends register themselves, so nothing refers to their object files and a linker
# would leave them out of a static link.
if(NOT BUILD_SHARED_LIBS)
  set(archive "$<BUILD_INTERFACE:$<TARGET_FILE:spool_library>>$<INSTALL_INTERFACE:$<TARGET_FILE:spool::spool_library>>")
  target_link_options(spool INTERFACE "SHELL:-Wl,--whole-archive \"${archive}\" -Wl,--no-whole-archive")
endif()
