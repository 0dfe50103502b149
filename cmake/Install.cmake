# Every installed file finds the others by relative paths, so the prefix can be moved.

include(CMakePackageConfigHelpers)

install(TARGETS weft EXPORT weft LIBRARY DESTINATION lib)
install(DIRECTORY include/ DESTINATION include)
install(FILES LICENSE DESTINATION share/doc/weft)

# -lmscclpp finds Weft, in the build tree too. A program linked through it records libweft as what it needs.
file(MAKE_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
file(CREATE_LINK libweft.so ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libmscclpp.so SYMBOLIC)
install(FILES ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libmscclpp.so DESTINATION lib)

install(EXPORT weft NAMESPACE weft:: FILE weftConfig.cmake DESTINATION lib/cmake/weft)
write_basic_package_version_file(weftConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/weftConfigVersion.cmake DESTINATION lib/cmake/weft)

configure_file(cmake/weft.pc.in weft.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/weft.pc DESTINATION lib/pkgconfig)
