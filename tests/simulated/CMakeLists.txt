# The simulated device: one library that answers to the names of CUDA's six, and of cuDNN and NCCL. With its
# folder in LD_LIBRARY_PATH, the backend runs on it as it was built.

# Fibers and closed pages are not for the sanitizers. They still check the backend.
add_compile_options(-fno-sanitize=all -U_FORTIFY_SOURCE)

# How a kernel is compiled for the host. It traps on what a GPU would not forgive, or not show.
find_program(SPOOL_GXX g++ REQUIRED)
set(kernel_compiler ${SPOOL_GXX} -x c++ -std=c++17 -w -pipe -shared -fPIC -nostdlib -s -fno-use-linker-plugin
  -fvisibility=hidden -fno-exceptions -fno-asynchronous-unwind-tables -fno-strict-aliasing -ffp-contract=off
  -fsanitize=alignment,bounds,signed-integer-overflow -fsanitize-undefined-trap-on-error
  -include ${CMAKE_CURRENT_SOURCE_DIR}/shim.h)
list(JOIN kernel_compiler "' '" quoted_compiler)

set(built_kernels ${CMAKE_CURRENT_BINARY_DIR}/built-kernels.so)
add_custom_command(OUTPUT ${built_kernels}
  COMMAND ${kernel_compiler} -O1 -I${include_root} "-I$<JOIN:${CUDAToolkit_INCLUDE_DIRS},;-I>"
    ${CMAKE_CURRENT_SOURCE_DIR}/built_kernels.cu -o ${built_kernels}
  DEPENDS built_kernels.cu shim.h hardware.h ${device_sources}
  COMMAND_EXPAND_LISTS VERBATIM)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
if(TARGET spool-cuda-ranks)
  include_directories(SYSTEM ${SPOOL_NCCL_INCLUDE})
else()
  list(FILTER sources EXCLUDE REGEX /nccl.cpp$)
endif()
if(TARGET spool-cudnn)
  include_directories(SYSTEM ${SPOOL_CUDNN_INCLUDE})
else()
  list(FILTER sources EXCLUDE REGEX /cudnn[a-z_]*.cpp$)
endif()
add_library(simulated_device MODULE ${sources} ${built_kernels})
target_compile_features(simulated_device PRIVATE cxx_std_20)
target_include_directories(simulated_device SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_definitions(simulated_device PRIVATE
  "SIMULATED_COMPILER=\"'${quoted_compiler}'\"" "SIMULATED_BUILT_KERNELS=\"${built_kernels}\"")
compile_together(simulated_device simulated ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(simulated_device PRIVATE -include ${CMAKE_CURRENT_SOURCE_DIR}/older_runtimes.h)

# The numbers in the real libraries' names.
set(cuda_version ${CUDAToolkit_VERSION_MAJOR})
math(EXPR math_version "${cuda_version} - 1")
configure_file(versions.map.in versions.map @ONLY)
target_link_options(simulated_device PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/versions.map)
set_target_properties(simulated_device PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
  LINK_DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/versions.map)
# Tests find the device as libcudart.so.13, whatever the toolkit.
foreach(name cudart.so.13 cudart.so.${cuda_version} cublas.so.${cuda_version} cublasLt.so.${cuda_version}
    cufft.so.${math_version} cusolver.so.${math_version} nvrtc.so.${cuda_version} cudnn.so.9 nccl.so.2)
  file(CREATE_LINK libsimulated_device.so ${CMAKE_CURRENT_BINARY_DIR}/lib${name} SYMBOLIC)
endforeach()

# NVRTC's companion library, which the stand-in finds only if it is loaded already.
file(CONFIGURE OUTPUT nothing.cpp CONTENT "")
add_library(nvrtc-builtins MODULE ${CMAKE_CURRENT_BINARY_DIR}/nothing.cpp)
set_target_properties(nvrtc-builtins PROPERTIES SUFFIX .so.0.0 EXPORT_COMPILE_COMMANDS OFF
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(simulated_device nvrtc-builtins)
