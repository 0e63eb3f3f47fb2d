# compile_together(TARGET GROUP FOLDER...) compiles the sources in these folders as one file. That
# builds faster, and lets the engine's small functions be inlined into each other. Each source
# still compiles by itself, with -DSPOOL_UNITY_BUILD=OFF.
option(SPOOL_UNITY_BUILD "Compile related sources as one file" ON)

function(compile_together target group)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${SPOOL_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
  foreach(folder ${ARGN})
    file(GLOB sources ${folder}/*.cpp)
    foreach(source ${sources})
      # Kernels stay apart: a file that Highway compiles once for each target includes itself.
      file(STRINGS ${source} alone REGEX "^#define HWY_TARGET_INCLUDE")
      if(alone)
        set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS "${kernel_options}")
      elseif(NOT source MATCHES "/main.cpp$")
        set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
      endif()
    endforeach()
  endforeach()
endfunction()
