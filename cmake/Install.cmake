include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tkern)

install(DIRECTORY include/tkern TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

set_target_properties(tkern_headers PROPERTIES EXPORT_NAME headers)
install(TARGETS tkern_headers EXPORT tkern INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(TKERN_CPU)
  install(TARGETS tkern EXPORT tkern)
  cmake_path(IS_PREFIX TKERN_DEPS_DIR "${hwy_DIR}" highway_is_ours)
  if(highway_is_ours) # The system has none, so the prefix gets it too.
    install(DIRECTORY ${TKERN_DEPS_DIR}/hwy/include ${TKERN_DEPS_DIR}/hwy/lib DESTINATION .)
  endif()
  if(TKERN_BUILD_PRECOMPILED)
    set_target_properties(tkern_precompiled PROPERTIES EXPORT_NAME precompiled)
    install(TARGETS tkern_precompiled EXPORT tkern)
  endif()
endif()
install(EXPORT tkern NAMESPACE tkern:: FILE tkern-targets.cmake DESTINATION ${package_dir})

configure_file(cmake/tkern-config.cmake.in tkern-config.cmake @ONLY)
write_basic_package_version_file(tkern-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tkern-config.cmake ${PROJECT_BINARY_DIR}/tkern-config-version.cmake
        DESTINATION ${package_dir})
