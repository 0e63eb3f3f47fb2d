# `cmake --install` and CPack. Nothing that is installed names the prefix, so it can be moved.

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/spool)

install(TARGETS spool spool_library EXPORT spool-targets)
install(EXPORT spool-targets NAMESPACE spool:: DESTINATION ${package_folder})
install(CODE "set(spool_source [[${PROJECT_SOURCE_DIR}]])
  set(spool_headers [[${CMAKE_INSTALL_INCLUDEDIR}/spool]])")
install(SCRIPT cmake/install-headers.cmake)
set_target_properties(spool_library PROPERTIES INSTALL_RPATH $ORIGIN)

# What `find_package(spool COMPONENTS ...)` can ask for.
set(components "")
foreach(name cuda mpi cuda-ranks)
  if(TARGET spool-${name})
    list(APPEND components ${name})
  endif()
endforeach()
configure_package_config_file(cmake/spool-config.cmake.in spool-config.cmake INSTALL_DESTINATION ${package_folder})
write_basic_package_version_file(spool-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/spool-config.cmake ${PROJECT_BINARY_DIR}/spool-config-version.cmake
  DESTINATION ${package_folder})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  include(CPack)
endif()
