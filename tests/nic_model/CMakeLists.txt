find_package(Threads REQUIRED)

# A library that takes the place of `soname` once a test has loaded it by its path. No file has that name.
function(add_stand_in target soname)
  add_library(${target} SHARED ${ARGN})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 NO_SONAME ON)
  # Optimised in every build, because all the tests' data goes through it.
  target_compile_options(${target} PRIVATE -O1)
  # Never unloaded, because the engine's thread runs until the process ends.
  target_link_options(${target} PRIVATE LINKER:-soname,${soname} LINKER:-z,nodelete LINKER:-Bsymbolic)
  target_link_libraries(${target} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  if(WEFT_HIP)
    target_sources(${target} PRIVATE hip.cpp)
    target_link_libraries(${target} PRIVATE weft_gpu_runtime)
  else()
    target_sources(${target} PRIVATE cuda.cpp)
  endif()
endfunction()

add_stand_in(nic_model libmlx5.so.1
             address.cpp completion_queues.cpp completions.cpp devices.cpp direct_queue.cpp disorder.cpp domains.cpp
             fabric.cpp gpu.cpp host_queue.cpp nic.cpp ports.cpp queue_pairs.cpp regions.cpp requester.cpp
             responder.cpp settings.cpp transitions.cpp)
add_stand_in(gdr_model libgdrapi.so.2 gdr_model.cpp gpu.cpp)

add_executable(nic_model_tests nic_model_test.cpp)
target_compile_options(nic_model_tests PRIVATE -O0 -Wno-missing-field-initializers)
target_link_libraries(nic_model_tests PRIVATE GTest::gtest_main ${CMAKE_DL_LIBS})
add_dependencies(nic_model_tests nic_model gdr_model)
add_test(NAME nic_model_tests COMMAND nic_model_tests)
