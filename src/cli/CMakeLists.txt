find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)

file(GLOB_RECURSE untimed CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
set(timed bench/call.cpp bench/backend.cpp bench/benchmark.cpp bench/cpu_harness.cpp bench/elements.cpp
          bench/expert_benchmark.cpp bench/norm_benchmark.cpp bench/ranks.cpp bench/timer.cpp bench/tokens.cpp)
list(REMOVE_ITEM untimed ${timed} bench/mpi_module.cpp bench/no_gpu_harness.cpp)
weft_kernel_sources(bench/gpu_harness.cu channels/worker.cu)

# Optimising the headers of these would take most of the command's build.
add_library(command_untimed OBJECT ${untimed})
target_compile_options(command_untimed PRIVATE -O0)
set_target_properties(command_untimed PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(command_untimed PUBLIC ..)
target_link_libraries(command_untimed PUBLIC weft CLI11::CLI11 nlohmann_json::nlohmann_json fmt::fmt-header-only
                                             Threads::Threads ${CMAKE_DL_LIBS})

add_executable(weft_command ${timed})
weft_unite_folders(weft_command)
if(WEFT_GPU)
  target_sources(weft_command PRIVATE bench/gpu_harness.cu channels/worker.cu)
else()
  target_sources(weft_command PRIVATE bench/no_gpu_harness.cpp channels/worker.cu)
endif()
target_link_libraries(weft_command PRIVATE command_untimed)
set_target_properties(weft_command PROPERTIES OUTPUT_NAME weft INSTALL_RPATH $ORIGIN/../lib)
add_dependencies(weft_command weft_nccl)
install(TARGETS weft_command RUNTIME DESTINATION bin)

if(MPI_CXX_FOUND)
  add_library(bench_mpi MODULE bench/mpi_module.cpp)
  target_include_directories(bench_mpi PRIVATE .. $<TARGET_PROPERTY:weft,INTERFACE_INCLUDE_DIRECTORIES>)
  target_link_libraries(bench_mpi PRIVATE MPI::MPI_CXX)
  set_target_properties(bench_mpi PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/weft
                                             INSTALL_RPATH_USE_LINK_PATH ON)
  add_dependencies(weft_command bench_mpi)
  install(TARGETS bench_mpi LIBRARY DESTINATION lib/weft)
endif()
