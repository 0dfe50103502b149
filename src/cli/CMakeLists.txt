find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)

add_executable(weft_command main.cpp mps.cpp processes.cpp bench/call.cpp bench/command.cpp bench/contender.cpp
                            bench/contest.cpp bench/cpu_rig.cpp bench/nccl.cpp bench/options.cpp bench/ranks.cpp
                            bench/report.cpp channels/bench.cpp channels/measure.cpp channels/nics.cpp
                            channels/plain_socket.cpp channels/worker.cu preload.cpp)
if(WEFT_HAS_CUDA)
  target_sources(weft_command PRIVATE bench/gpu_rig.cu)
else()
  target_sources(weft_command PRIVATE bench/no_gpu_rig.cpp)
  set_source_files_properties(channels/worker.cu PROPERTIES LANGUAGE CXX)
endif()
target_include_directories(weft_command PRIVATE ..)
target_link_libraries(weft_command PRIVATE weft CLI11::CLI11 nlohmann_json::nlohmann_json fmt::fmt-header-only
                                           Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(weft_command PROPERTIES OUTPUT_NAME weft INSTALL_RPATH $ORIGIN/../lib)
# Nothing here is timed, and optimising these headers would take most of the command's build.
set_source_files_properties(main.cpp mps.cpp processes.cpp bench/command.cpp bench/options.cpp bench/report.cpp
                            channels/bench.cpp channels/measure.cpp channels/nics.cpp preload.cpp
                            PROPERTIES COMPILE_OPTIONS -O0)
add_dependencies(weft_command weft_nccl)
install(TARGETS weft_command RUNTIME DESTINATION bin)

if(MPI_CXX_FOUND)
  add_library(bench_mpi MODULE bench/mpi_module.cpp)
  target_include_directories(bench_mpi PRIVATE ..)
  target_link_libraries(bench_mpi PRIVATE MPI::MPI_CXX)
  set_target_properties(bench_mpi PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/weft
                                             INSTALL_RPATH_USE_LINK_PATH ON)
  add_dependencies(weft_command bench_mpi)
  install(TARGETS bench_mpi LIBRARY DESTINATION lib/weft)
endif()
