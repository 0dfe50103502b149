# Enables the language HIP, and finds its runtime.

if(WEFT_CUDA AND NOT WEFT_CUDA STREQUAL AUTO)
  message(FATAL_ERROR "WEFT_CUDA and WEFT_HIP exclude each other")
endif()
set(CMAKE_HIP_ARCHITECTURES gfx90a CACHE STRING "AMD GPU architectures, with wavefronts of 64 lanes")

find_program(HIPCC hipcc PATHS ENV ROCM_PATH /opt/rocm PATH_SUFFIXES bin REQUIRED)
file(REAL_PATH ${HIPCC} rocm)
cmake_path(GET rocm PARENT_PATH rocm)
cmake_path(GET rocm PARENT_PATH rocm)
find_path(HIP_INCLUDE_DIR hip/hip_runtime.h HINTS ${rocm}/include REQUIRED)
find_library(HIP_LIBRARY amdhip64 HINTS ${rocm}/lib REQUIRED)
find_library(HSA_LIBRARY hsa-runtime64 HINTS ${rocm}/lib REQUIRED)

# CMake calls Clang itself. Only hipcc knows which one fits the device libraries, and where a distribution keeps them.
list(GET CMAKE_HIP_ARCHITECTURES 0 architecture)
execute_process(COMMAND ${CMAKE_COMMAND} -E env HIPCC_VERBOSE=1 ${HIPCC} --offload-arch=${architecture} -fsyntax-only
                        -x hip /dev/null OUTPUT_VARIABLE command ERROR_QUIET)
if(NOT command MATCHES "hipcc-cmd: *\"?([^ \"]+)")
  message(FATAL_ERROR "${HIPCC} did not tell which compiler it calls")
endif()
set(CMAKE_HIP_COMPILER ${CMAKE_MATCH_1} CACHE FILEPATH "The Clang for HIP")
string(REGEX MATCHALL "--(hip-version|rocm-path|hip-device-lib-path)=[^ ]+" paths "${command}")
list(TRANSFORM paths REPLACE "\"" "")
list(REMOVE_DUPLICATES paths)
list(JOIN paths " " CMAKE_HIP_FLAGS_INIT)

# CMake wants ROCm's package for the language, in a place where Debian does not have it. That package also inlines every
# call, which multiplies the time of the build. This one only links the runtime.
set(CMAKE_HIP_COMPILER_ROCM_ROOT ${PROJECT_BINARY_DIR}/rocm)
file(CONFIGURE OUTPUT ${CMAKE_HIP_COMPILER_ROCM_ROOT}/lib/cmake/hip-lang/hip-lang-config.cmake @ONLY CONTENT [[
if(NOT TARGET hip-lang::device)
  add_library(hip-lang::device SHARED IMPORTED)
  set_target_properties(hip-lang::device PROPERTIES IMPORTED_LOCATION "@HIP_LIBRARY@")
endif()
set(_CMAKE_HIP_DEVICE_RUNTIME_TARGET hip-lang::device)
]])

# Enabling it overwrites how the host's compiler precompiles headers.
set(pch_extension ${CMAKE_PCH_EXTENSION})
set(pch_prologue ${CMAKE_PCH_PROLOGUE})
enable_language(HIP)
set(CMAKE_PCH_EXTENSION ${pch_extension})
set(CMAKE_PCH_PROLOGUE ${pch_prologue})

add_compile_definitions(__HIP_PLATFORM_AMD__)
# CMake names the architectures to the linker too.
add_link_options($<$<LINK_LANGUAGE:HIP>:-Wno-unused-command-line-argument>)
