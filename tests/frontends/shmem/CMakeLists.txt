find_package(Threads REQUIRED)
foreach(name mistakes version_1_4 version_1_5 version_1_6)
  add_executable(shmem_${name} ${name}.c)
  target_compile_options(shmem_${name} PRIVATE -O1 -Wall -Wextra -Wpedantic $<$<BOOL:${WEFT_WERROR}>:-Werror>)
  target_link_libraries(shmem_${name} PRIVATE weft::shmem Threads::Threads m)
endforeach()

# The same source, once for the CPU and once for a GPU.
file(CONFIGURE OUTPUT rocshmem_cpu.cpp CONTENT "#include \"${CMAKE_CURRENT_SOURCE_DIR}/rocshmem.cu\"\n")
add_executable(rocshmem_cpu ${CMAKE_CURRENT_BINARY_DIR}/rocshmem_cpu.cpp)
target_link_libraries(rocshmem_cpu PRIVATE weft::shmem)
if(WEFT_GPU)
  weft_kernel_sources(rocshmem.cu)
  add_executable(rocshmem_gpu rocshmem.cu)
  target_link_libraries(rocshmem_gpu PRIVATE weft::shmem)
endif()

# Otherwise test_shmem.py runs these. The emulator has a thread of its own, so global variables cannot be mapped.
if(CMAKE_CROSSCOMPILING)
  foreach(program shmem_version_1_4 shmem_version_1_5 shmem_version_1_6 rocshmem_cpu)
    add_test(NAME ${program} COMMAND weft_command run -n 3 -- ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:${program}> threaded)
    set_property(TEST ${program} PROPERTY ENVIRONMENT WEFT_SOCKET_IFNAME==lo WEFT_IB_DISABLE=on WEFT_TUNING=none WEFT_TIMEOUT=60
                 XDG_CONFIG_HOME=${CMAKE_CURRENT_BINARY_DIR} SHMEM_SYMMETRIC_SIZE=16m ROCSHMEM_HEAP_SIZE=1M)
  endforeach()
endif()
