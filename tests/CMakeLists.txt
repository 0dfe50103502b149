find_package(GTest REQUIRED)
find_path(RAPIDCHECK_INCLUDE_DIR rapidcheck.h REQUIRED)
find_library(RAPIDCHECK_LIBRARY rapidcheck REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(FILTER sources EXCLUDE REGEX "^(chaos|fuzz|gpu_model|nic_model)/")
if(WEFT_HAS_CUDA)
  list(APPEND sources gpu_model/host_scratch_test.cpp gpu_model/nics_test.cpp gpu_model/strictness_test.cpp
                      gpu_model/topologies_test.cpp)
endif()
# CMake 3.25 unites no CUDA sources, and nvcc spends most of its time on the headers that these share.
set(device_sources algorithms/registered_test.cu support/large_kernel.cu)
foreach(folder channel frontends heap)
  file(GLOB includes CONFIGURE_DEPENDS ${folder}/*.cu)
  list(TRANSFORM includes REPLACE "(.+)" "#include \"\\1\"\n")
  string(CONCAT includes ${includes})
  file(CONFIGURE OUTPUT Unity/unity_${folder}.cu CONTENT "${includes}" @ONLY)
  list(APPEND device_sources ${CMAKE_CURRENT_BINARY_DIR}/Unity/unity_${folder}.cu)
endforeach()
weft_kernel_sources(${device_sources})
if(WEFT_GPU)
  list(REMOVE_ITEM sources support/no_gpu.cpp)
else()
  list(REMOVE_ITEM sources support/gpu.cpp)
endif()

add_executable(weft_tests ${sources} ${device_sources})
target_include_directories(weft_tests PRIVATE .)
target_include_directories(weft_tests SYSTEM PRIVATE ${RAPIDCHECK_INCLUDE_DIR})
target_compile_definitions(weft_tests PRIVATE WEFT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(weft_tests PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-O0;-Wno-missing-field-initializers>")
# nvcc gives this level only to the host's compiler, which at -O3 takes as long as all the rest.
string(REPLACE -O3 -Xcompiler=-Og CMAKE_CUDA_FLAGS_RELEASE "${CMAKE_CUDA_FLAGS_RELEASE}")
# Optimising the tests would take longer than running them. These make and compare their data.
set_source_files_properties(support/memory.cpp support/oracle.cpp team/workbench.cpp algorithms/simulation.cpp experts/layer.cpp
                            PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
weft_unite_folders(weft_tests)
# These have headers or names that exclude each other.
set_source_files_properties(frontends/first_generation_test.cpp ${device_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(weft_tests PRIVATE weft_objects nccl_objects GTest::gtest ${RAPIDCHECK_LIBRARY})
target_precompile_headers(weft_tests PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<gtest/gtest.h$<ANGLE-R>>"
                          $<$<COMPILE_LANGUAGE:CXX>:${PROJECT_SOURCE_DIR}/src/precompiled.hpp>)

add_subdirectory(nic_model)
add_dependencies(weft_tests nic_model gdr_model)
if(WEFT_HAS_CUDA)
  add_subdirectory(gpu_model)
  target_link_libraries(weft_tests PRIVATE gpu_model_runtime)
  add_dependencies(weft_tests gpu_model)
endif()
add_subdirectory(fuzz EXCLUDE_FROM_ALL)

include(GoogleTest)
gtest_discover_tests(weft_tests NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
# CTest runs this after the discovery. The labels are in support/labels.hpp.
file(GENERATE OUTPUT labels.cmake CONTENT [[
if(EXISTS "$<TARGET_FILE:weft_tests>")
  set(emulator "$<TARGET_PROPERTY:weft_tests,CROSSCOMPILING_EMULATOR>")
  execute_process(COMMAND ${emulator} "$<TARGET_FILE:weft_tests>" --print-labels OUTPUT_VARIABLE code
                  COMMAND_ERROR_IS_FATAL ANY)
  cmake_language(EVAL CODE "${code}")
endif()
]])
set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${CMAKE_CURRENT_BINARY_DIR}/labels.cmake)

if(NOT WEFT_SANITIZER)
  add_subdirectory(frontends/shmem)

  add_executable(chaos_worker chaos/worker.cpp)
  target_link_libraries(chaos_worker PRIVATE weft::weft)
  if(WEFT_GPU)
    target_compile_definitions(chaos_worker PRIVATE WEFT_HAS_GPU)
    target_link_libraries(chaos_worker PRIVATE weft_gpu_runtime)
  endif()
  if(CMAKE_CROSSCOMPILING)
    return() # The scripts below start the built programs without an emulator.
  endif()
  add_test(NAME chaos COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/chaos/chaos.py ${PROJECT_BINARY_DIR}
                              --faults 15 --heartbeat 2)

  file(GLOB_RECURSE suites CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.py)
  list(TRANSFORM suites REPLACE "\\.py$" "")
  if(NOT WEFT_PYTHON)
    list(FILTER suites EXCLUDE REGEX ^python/)
  endif()
  foreach(suite ${suites})
    add_test(NAME ${suite} COMMAND ${Python_EXECUTABLE} -m unittest -v ${suite}.py
             WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
    # Without cached bytecode, each import of PyTorch takes three times as long.
    set_tests_properties(${suite} PROPERTIES TIMEOUT 600 ENVIRONMENT_MODIFICATION PYTHONDONTWRITEBYTECODE=unset:
                         ENVIRONMENT "WEFT_BUILD=${PROJECT_BINARY_DIR};PYTHONPYCACHEPREFIX=${PROJECT_BINARY_DIR}/bytecode")
  endforeach()

  add_test(NAME softroce COMMAND ${PROJECT_SOURCE_DIR}/tools/test-softroce ${PROJECT_BINARY_DIR})
  # Alone: one busy process beside the guest doubles its tests' times, and they have limits.
  set_tests_properties(softroce PROPERTIES RUN_SERIAL ON TIMEOUT 900 SKIP_RETURN_CODE 77)
endif()
