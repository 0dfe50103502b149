cmake_minimum_required(VERSION 3.22)

file(STRINGS include/weft/version.hpp version_lines REGEX "^#define WEFT_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
list(JOIN version_parts . version)
project(weft VERSION ${version} DESCRIPTION "Moves data between GPUs, from inside the kernels" LANGUAGES CXX)

set(WEFT_CUDA AUTO CACHE STRING "Build for NVIDIA GPUs: ON, OFF, or AUTO if nvcc is found")
set(WEFT_SANITIZER "" CACHE STRING "A value for -fsanitize=")
option(WEFT_TESTS "Build the tests, examples and yardsticks" OFF)
option(WEFT_WERROR "Treat warnings as errors" OFF)

include(cmake/Cuda.cmake)
include(cmake/Flags.cmake)

add_subdirectory(src)
include(cmake/Install.cmake)

if(WEFT_TESTS)
  enable_testing()
  add_subdirectory(bench)
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
