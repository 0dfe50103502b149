# Only tools/fuzz builds this, since it needs Clang. The lint compiles it too, which keeps it from rotting.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
add_executable(weft_fuzz ${sources})
target_include_directories(weft_fuzz PRIVATE ..)
target_link_libraries(weft_fuzz PRIVATE weft_objects)
target_link_options(weft_fuzz PRIVATE -fsanitize=fuzzer)
add_dependencies(weft_fuzz nic_model)
weft_unite_folders(weft_fuzz)
