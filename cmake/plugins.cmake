# Libraries that Spool loads on first use, so that programs neither link nor need what they depend on.

add_library(spool_plugin_settings INTERFACE)
target_compile_features(spool_plugin_settings INTERFACE cxx_std_20)
target_include_directories(spool_plugin_settings INTERFACE ${include_root})
target_compile_options(spool_plugin_settings INTERFACE -fPIC -fno-semantic-interposition)
target_link_libraries(spool_plugin_settings INTERFACE ${fmt_target})

# The entry points: of a backend, and of a way for ranks to reach each other.
string(MAKE_C_IDENTIFIER ${PROJECT_VERSION} version_name)
set(entries SPOOL_BACKEND_ENTRY=spool_backend${version_name} SPOOL_RANKS_ENTRY=spool_ranks${version_name})
target_compile_definitions(spool_plugin_settings INTERFACE ${entries})
target_compile_definitions(spool_library PRIVATE ${entries})

# add_plugin(NAME SOURCE...) makes libspool-NAME.so. Whatever links Spool gets it built and finds it.
# It calls the program's own copy of Spool, so that there is one set of runtimes, scopes and allocators.
function(add_plugin name)
  add_library(spool-${name} MODULE ${ARGN})
  target_link_libraries(spool-${name} PRIVATE spool_plugin_settings)
  set_target_properties(spool-${name} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS spool-${name} DESTINATION ${CMAKE_INSTALL_LIBDIR})

  add_dependencies(spool spool-${name})
  set_target_properties(spool_library PROPERTIES BUILD_RPATH $ORIGIN)  # a shared one does the loading
  # Installing does not strip this path, so a program that is installed sets BUILD_RPATH instead.
  set(needs_path "$<NOT:$<BOOL:$<TARGET_PROPERTY:spool_has_build_rpath>>>")
  target_link_options(spool INTERFACE
    "$<BUILD_INTERFACE:$<${needs_path}:LINKER:-rpath,${CMAKE_LIBRARY_OUTPUT_DIRECTORY}>>"
    "$<INSTALL_INTERFACE:LINKER:-rpath,$<INSTALL_PREFIX>/${CMAKE_INSTALL_LIBDIR}>"
    LINKER:--export-dynamic-symbol=*5spool*)
endfunction()
