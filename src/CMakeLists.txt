find_package(fmt REQUIRED)
find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)
find_package(Threads REQUIRED)
find_path(SPDLOG_INCLUDE_DIR spdlog/logger.h REQUIRED)
find_path(VERBS_INCLUDE_DIR infiniband/mlx5dv.h REQUIRED)
find_path(PMIX_INCLUDE_DIR pmix.h PATHS /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/pmix2/include REQUIRED)

set(layers base platform net bootstrap transport transport/local transport/stream transport/ib
           transport/ib/device core channel collective
           collective/math collective/remote collective/schedule compat/mscclpp)
if(WEFT_HAS_CUDA)
  list(APPEND layers platform/cuda)
endif()
list(TRANSFORM layers APPEND /*.cpp)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${layers})
if(WEFT_HAS_CUDA)
  list(REMOVE_ITEM sources platform/no_gpu.cpp collective/no_kernels.cpp)
  list(PREPEND sources collective/all_reduce_kernels.cu collective/exchange_kernels.cu platform/cuda/queue_kernels.cu)
endif()

# The tests link these objects directly, to reach what the library hides.
add_library(weft_objects OBJECT ${sources})
target_include_directories(weft_objects PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_include_directories(weft_objects SYSTEM PRIVATE ${SPDLOG_INCLUDE_DIR} ${PMIX_INCLUDE_DIR})
target_include_directories(weft_objects SYSTEM PUBLIC ${VERBS_INCLUDE_DIR})
target_compile_definitions(weft_objects PRIVATE SPDLOG_FMT_EXTERNAL)
target_link_libraries(weft_objects PUBLIC fmt::fmt-header-only OpenSSL::Crypto Threads::Threads ${CMAKE_DL_LIBS})
target_precompile_headers(weft_objects PRIVATE $<$<COMPILE_LANGUAGE:CXX>:${CMAKE_CURRENT_SOURCE_DIR}/precompiled.hpp>)
weft_unite_folders(weft_objects)
if(WEFT_HAS_CUDA)
  target_link_libraries(weft_objects PUBLIC CUDA::cudart_static)
endif()

# GCC 13 sees an overflow in fmt 9 that is not there.
set_source_files_properties(base/log.cpp PROPERTIES COMPILE_OPTIONS "-Wno-array-bounds;-Wno-stringop-overflow")
# Results must have the same bits everywhere, so nothing may be fused. Without traps, selects become vectors.
set_source_files_properties(collective/all_reduce_kernels.cu collective/exchange_kernels.cu
                            PROPERTIES COMPILE_OPTIONS --fmad=false)
set_source_files_properties(collective/math/cpu_reduce.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
  COMPILE_OPTIONS "$<IF:$<CONFIG:Release,RelWithDebInfo>,-O3,-O1>;-ffp-contract=off;-fno-trapping-math")

add_library(weft SHARED)
add_library(weft::weft ALIAS weft)
target_link_libraries(weft PRIVATE weft_objects)
target_include_directories(weft PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(weft PUBLIC cxx_std_17)
# The service thread and the fork handlers outlive a dlclose.
target_link_options(weft PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
set_target_properties(weft PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

add_subdirectory(compat/nccl)
add_subdirectory(cli)
