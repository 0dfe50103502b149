find_package(fmt REQUIRED)
find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)
find_package(Threads REQUIRED)
find_path(VERBS_INCLUDE_DIR infiniband/mlx5dv.h REQUIRED)
find_path(PMIX_INCLUDE_DIR pmix.h PATHS /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/pmix2/include)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
set(other_vendors cuda hip)
list(REMOVE_ITEM other_vendors "${WEFT_GPU}")
list(JOIN other_vendors | other_vendors)
list(FILTER sources EXCLUDE REGEX "^(cli|frontends/(nccl|shmem)|platform/(${other_vendors}))/")
if(PMIX_INCLUDE_DIR)
  list(REMOVE_ITEM sources bootstrap/no_pmix.cpp)
else()
  message(STATUS "pmix.h was not found, so jobs across hosts under mpirun or srun will need WEFT_COMM_ID")
  list(REMOVE_ITEM sources bootstrap/pmix.cpp)
endif()
if(WEFT_GPU)
  list(REMOVE_ITEM sources platform/no_gpu.cpp algorithms/no_kernels.cpp)
  set(kernels algorithms/all_reduce_kernels.cu algorithms/exchange_kernels.cu platform/queue_kernels.cu)
  weft_kernel_sources(${kernels})
  set_source_files_properties(${kernels} PROPERTIES COMPILE_DEFINITIONS WEFT_LIBRARY_KERNELS)
  list(PREPEND sources ${kernels})
endif()

# The tests link these objects directly, to reach what the library hides.
add_library(weft_objects OBJECT ${sources})
target_include_directories(weft_objects PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_include_directories(weft_objects SYSTEM PRIVATE $<$<BOOL:${PMIX_INCLUDE_DIR}>:${PMIX_INCLUDE_DIR}>)
target_include_directories(weft_objects SYSTEM PUBLIC ${VERBS_INCLUDE_DIR})
target_compile_definitions(weft_objects PRIVATE $<$<BOOL:${WEFT_HAS_CUDA}>:WEFT_HAS_CUDA>)
target_link_libraries(weft_objects PUBLIC fmt::fmt-header-only OpenSSL::Crypto Threads::Threads ${CMAKE_DL_LIBS})
target_precompile_headers(weft_objects PRIVATE $<$<COMPILE_LANGUAGE:CXX>:${CMAKE_CURRENT_SOURCE_DIR}/precompiled.hpp>)
weft_unite_folders(weft_objects)
target_link_libraries(weft_objects PUBLIC weft_gpu_runtime)

# Some loops over ranks have a fixed length in only some kernels, and Clang tells of the others that it cannot unroll.
target_compile_options(weft_objects PRIVATE $<$<COMPILE_LANGUAGE:HIP>:-Wno-pass-failed>)
# Results must have the same bits everywhere, so nothing may be fused. Without traps, selects become vectors.
set_source_files_properties(algorithms/all_reduce_kernels.cu algorithms/exchange_kernels.cu
                            PROPERTIES COMPILE_OPTIONS $<IF:$<BOOL:${WEFT_HIP}>,-ffp-contract=off,--fmad=false>)
set_source_files_properties(algorithms/math/cpu_reduce.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
  COMPILE_OPTIONS "$<IF:$<CONFIG:Release,RelWithDebInfo>,-O3,-O1>;-ffp-contract=off;-fno-trapping-math")

add_library(weft SHARED)
add_library(weft::weft ALIAS weft)
target_link_libraries(weft PRIVATE weft_objects)
target_include_directories(weft PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(weft PUBLIC cxx_std_17)
if(WEFT_HIP)
  target_compile_definitions(weft INTERFACE __HIP_PLATFORM_AMD__)
endif()
# The service thread and the fork handlers outlive a dlclose.
target_link_options(weft PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
set_target_properties(weft PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

add_subdirectory(frontends/nccl)
add_subdirectory(frontends/shmem)
add_subdirectory(cli)
