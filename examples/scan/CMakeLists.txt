cmake_minimum_required(VERSION 3.22)
project(scan CXX)
find_package(weft REQUIRED)

# With nvcc the program runs on GPUs and on the CPU, and without it on the CPU alone.
include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_ARCHITECTURES 90 CACHE STRING "The GPUs to build for")
  enable_language(CUDA)
else()
  set_source_files_properties(scan.cu PROPERTIES LANGUAGE CXX)
endif()

add_executable(scan scan.cu)
target_compile_features(scan PRIVATE cxx_std_17)
target_link_libraries(scan PRIVATE weft::weft)
