# The CUDA backend, as libspool-cuda.so. Programs load it on first use, and so start without CUDA.

if(NOT SPOOL_BUILD_CUDA)
  return()
endif()

# A toolkit that is incomplete, or refuses this compiler, must not stop the rest of the build. Even
# looking for one can be a fatal error, so a separate CMake tries it first.
set(trial ${PROJECT_BINARY_DIR}/cuda-trial)
set(settings "set(include_root [[${include_root}]] CACHE PATH \"\" FORCE)\n")
foreach(name CMAKE_CXX_COMPILER CMAKE_CXX_FLAGS CMAKE_MAKE_PROGRAM CMAKE_PREFIX_PATH CMAKE_SYSROOT
    CMAKE_TOOLCHAIN_FILE CUDAToolkit_ROOT CUDAToolkit_NVCC_EXECUTABLE)
  if(${name})
    string(APPEND settings "set(${name} [[${${name}}]] CACHE STRING \"\" FORCE)\n")
  endif()
endforeach()
file(WRITE ${trial}/settings.cmake "${settings}")
execute_process(RESULT_VARIABLE failed OUTPUT_VARIABLE log ERROR_VARIABLE log
  COMMAND ${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR}/cuda-trial -B ${trial} -G ${CMAKE_GENERATOR} -C ${trial}/settings.cmake)
set(reason "no complete CUDA Toolkit 12 or 13 was found")
if(NOT failed)
  execute_process(RESULT_VARIABLE failed OUTPUT_VARIABLE log ERROR_VARIABLE log COMMAND ${CMAKE_COMMAND} --build ${trial})
  set(reason "the CUDA Toolkit cannot build a small program here")
endif()
if(failed)
  file(REMOVE_RECURSE ${trial})
  file(WRITE ${trial}.log "${log}")
  message(NOTICE "Skipping the CUDA backend and its tests: ${reason} (see ${trial}.log).")
  return()
endif()
find_package(CUDAToolkit 12 QUIET REQUIRED)

set(cuda_folder ${PROJECT_SOURCE_DIR}/backends/cuda)
file(GLOB device_sources CONFIGURE_DEPENDS ${cuda_folder}/device/*)

# Machine code for each generation of GPU, since a driver that is older than the toolkit refuses its
# PTX. The PTX is for later generations.
set(generations 75 80 90)
if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
  list(APPEND generations 100 120)
endif()
if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 13)
  list(APPEND generations 110)
endif()
list(TRANSFORM generations REPLACE ".+" "-gencode=arch=compute_\\0,code=sm_\\0")
set(fatbin ${PROJECT_BINARY_DIR}/kernels.fatbin)
add_custom_command(OUTPUT ${fatbin}
  COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --fatbin --std=c++17 -I${include_root}
    ${generations} -gencode=arch=compute_75,code=compute_75
    $<$<BOOL:${SPOOL_WERROR}>:--Werror=all-warnings> -o ${fatbin} ${cuda_folder}/device/kernels.cu
  DEPENDS ${device_sources}
  COMMAND_EXPAND_LISTS VERBATIM)
add_custom_target(spool_cuda_kernels DEPENDS ${fatbin})

# embed_device_code(SOURCE [FOLDER]) writes the definitions of embedded.h. A header in FOLDER takes the
# place of the backend's own.
function(embed_device_code source)
  set(headers "")
  foreach(name arithmetic.cuh elements.cuh fault_record.h formula_arguments.h place.cuh ptx.cuh report.cuh team.cuh)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${cuda_folder}/device/${name})
    unset(path)
    find_file(path ${name} PATHS ${ARGN} ${cuda_folder}/device NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH NO_CACHE)
    file(READ ${path} text)
    string(APPEND headers "{\"spool/backends/cuda/device/${name}\", R\"header(${text})header\"},\n")
  endforeach()
  configure_file(${cuda_folder}/embedded.cpp.in ${source} @ONLY)
  set_source_files_properties(${source} PROPERTIES OBJECT_DEPENDS ${fatbin})
endfunction()

add_library(spool_cuda_settings INTERFACE)
# CUDA::nvrtc would bring in the driver's library, which a machine without a GPU lacks, and
# CUDA::cusolver the real cuSPARSE, which the simulated device does not need.
target_link_libraries(spool_cuda_settings INTERFACE
  spool_plugin_settings CUDA::cudart CUDA::cublas CUDA::cublasLt CUDA::cufft ${CUDA_cusolver_LIBRARY}
  ${CUDA_nvrtc_LIBRARY} ${CMAKE_DL_LIBS})
target_compile_definitions(spool_cuda_settings INTERFACE SPOOL_DNN_ENTRY=spool_dnn${version_name})

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${cuda_folder}/*.cpp)
add_library(spool_cuda_objects OBJECT ${sources})
target_link_libraries(spool_cuda_objects PRIVATE spool_cuda_settings)
compile_together(spool_cuda_objects cuda backends/cuda backends/cuda/formula)

embed_device_code(${PROJECT_BINARY_DIR}/embedded.cpp)
add_plugin(cuda ${PROJECT_BINARY_DIR}/embedded.cpp)
target_link_libraries(spool-cuda PRIVATE spool_cuda_objects spool_cuda_settings)
add_dependencies(spool-cuda spool_cuda_kernels)

# cuDNN, as libspool-cudnn.so. The backend loads that if it can.
set(cudnn_places ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_LIBRARY_DIR})
find_path(SPOOL_CUDNN_INCLUDE cudnn_graph.h HINTS ${cudnn_places})  # new in cuDNN 9
find_library(SPOOL_CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${cudnn_places})
find_path(SPOOL_CUDNN_FRONTEND_INCLUDE cudnn_frontend/node/sdpa_support_surface.h
  HINTS ${PROJECT_BINARY_DIR}/cudnn-frontend/include)
if(NOT SPOOL_CUDNN_INCLUDE OR NOT SPOOL_CUDNN_LIBRARY OR NOT SPOOL_CUDNN_FRONTEND_INCLUDE)
  message(NOTICE "Skipping cuDNN, so convolution and attention will be slow on a GPU: it needs cuDNN 9 and "
    "cudnn-frontend, as docs/cuda-libraries.md says.")
  return()
endif()
add_plugin(cudnn backends/cudnn/cudnn_library.cpp)
target_include_directories(spool-cudnn SYSTEM PRIVATE ${SPOOL_CUDNN_INCLUDE} ${SPOOL_CUDNN_FRONTEND_INCLUDE})
target_compile_definitions(spool-cudnn PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB SPOOL_DNN_ENTRY=spool_dnn${version_name})
# Optimizing the frontend takes minutes, and it only describes work. Hiding it keeps it apart from
# another version in the same process, such as PyTorch's. Its unused parts are dropped, with their calls.
target_compile_options(spool-cudnn PRIVATE -O0 -ffunction-sections -fdata-sections)
file(CONFIGURE OUTPUT cudnn.map CONTENT "{ global: spool_dnn*; local: *; };")
target_link_options(spool-cudnn PRIVATE LINKER:--gc-sections,--version-script=${PROJECT_BINARY_DIR}/cudnn.map)
target_link_libraries(spool-cudnn PRIVATE CUDA::cudart ${SPOOL_CUDNN_LIBRARY})
