# Every installed file finds the others by relative paths, so the prefix can be moved.

include(CMakePackageConfigHelpers)

install(DIRECTORY include/ DESTINATION include PATTERN internal EXCLUDE) # Only Weft itself uses those.
install(FILES LICENSE DESTINATION share/doc/weft)
if(WEFT_SELF_CONTAINED)
  include(${CMAKE_CURRENT_LIST_DIR}/Licences.cmake)
endif()

# -lmscclpp finds Weft, in the build tree too. A program linked through it records libweft as what it needs.
file(MAKE_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
file(CREATE_LINK libweft.so ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libmscclpp.so SYMBOLIC)
# The same for -lrocshmem.
file(CREATE_LINK libweft_shmem.so ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/librocshmem.so SYMBOLIC)

if(SKBUILD)
  # A wheel would hold a copy for each symbolic link, so the linker's names are scripts.
  set_property(TARGET weft weft_shmem PROPERTY VERSION)
  install(TARGETS weft weft_shmem EXPORT weft LIBRARY DESTINATION lib NAMELINK_SKIP)
  set(names weft mscclpp weft_shmem rocshmem)
  set(libraries weft weft weft_shmem weft_shmem)
  foreach(name library IN ZIP_LISTS names libraries)
    file(WRITE ${PROJECT_BINARY_DIR}/scripts/lib${name}.so "INPUT(lib${library}.so.${PROJECT_VERSION_MAJOR})\n")
  endforeach()
  install(DIRECTORY ${PROJECT_BINARY_DIR}/scripts/ DESTINATION lib)
else()
  install(TARGETS weft weft_shmem EXPORT weft LIBRARY DESTINATION lib)
  install(FILES ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libmscclpp.so ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/librocshmem.so
          DESTINATION lib)
endif()

install(EXPORT weft NAMESPACE weft:: FILE weftConfig.cmake DESTINATION lib/cmake/weft)
write_basic_package_version_file(weftConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/weftConfigVersion.cmake DESTINATION lib/cmake/weft)

if(WEFT_HIP)
  set(vendor_flag " -D__HIP_PLATFORM_AMD__")
endif()
configure_file(cmake/weft.pc.in weft.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/weft.pc DESTINATION lib/pkgconfig)
