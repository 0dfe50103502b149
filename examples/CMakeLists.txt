add_executable(example_all_reduce all_reduce.cpp)
target_link_libraries(example_all_reduce PRIVATE weft::weft)

if(WEFT_HAS_CUDA)
  add_executable(example_memory_channel memory_channel.cu)
  target_link_libraries(example_memory_channel PRIVATE weft::weft)
endif()
