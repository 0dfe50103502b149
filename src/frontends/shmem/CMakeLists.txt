file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
add_library(weft_shmem SHARED ${sources} ${PROJECT_SOURCE_DIR}/src/base/thread.cpp)
add_library(weft::shmem ALIAS weft_shmem)
target_include_directories(weft_shmem PRIVATE ${PROJECT_SOURCE_DIR}/src)
# Complex products must have the same bits everywhere, and on Arm GCC would fuse their steps.
target_compile_options(weft_shmem PRIVATE $<IF:$<COMPILE_LANGUAGE:CUDA>,--fmad=false,-ffp-contract=off>)
target_link_libraries(weft_shmem PUBLIC weft PRIVATE Threads::Threads)
target_link_options(weft_shmem PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete
                                       LINKER:-z,defs)
set_target_properties(weft_shmem PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} EXPORT_NAME shmem
                                            INSTALL_RPATH $ORIGIN)
if(WEFT_GPU)
  weft_kernel_sources(rocshmem_kernel.cu)
  set_source_files_properties(rocshmem_kernel.cu PROPERTIES COMPILE_DEFINITIONS WEFT_LIBRARY_KERNELS
                                                            SKIP_UNITY_BUILD_INCLUSION ON)
  target_sources(weft_shmem PRIVATE rocshmem_kernel.cu)
  target_compile_definitions(weft_shmem PRIVATE WEFT_HAS_GPU)
  target_link_libraries(weft_shmem PRIVATE weft_gpu_runtime)
endif()
weft_unite_folders(weft_shmem)
