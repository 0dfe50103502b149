# Every installed file finds the others by relative paths, so the prefix can be moved.

include(CMakePackageConfigHelpers)

install(TARGETS weft EXPORT weft LIBRARY DESTINATION lib)
install(DIRECTORY include/ DESTINATION include)
install(FILES LICENSE DESTINATION share/doc/weft)

install(EXPORT weft NAMESPACE weft:: FILE weftConfig.cmake DESTINATION lib/cmake/weft)
write_basic_package_version_file(weftConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/weftConfigVersion.cmake DESTINATION lib/cmake/weft)

configure_file(cmake/weft.pc.in weft.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/weft.pc DESTINATION lib/pkgconfig)
