// What the bare kernels have in common: 2, 4 or 8 processes on GPU 0, which map an arena from each other.
#pragma once

#include <cuda_fp16.h>
#include <fcntl.h>
#include <mpi.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cuda/atomic>
#include <string>
#include <vector>

struct Arenas {
  char* of[8];
};

struct Job {
  int rank;
  int ranks;
  Arenas arenas;
};

using Flag = cuda::atomic_ref<unsigned, cuda::thread_scope_system>;

inline __device__ unsigned add(unsigned a, unsigned b) {
  const __half2 sum = __hadd2(reinterpret_cast<__half2&>(a), reinterpret_cast<__half2&>(b));
  return reinterpret_cast<const unsigned&>(sum);
}

// An arena starts with the input, whose element i is i % 61 + rank. The rest is zero.
inline Job join(size_t arenaBytes, size_t inputBytes) {
  MPI_Init(nullptr, nullptr);
  Job job{};
  auto& [rank, ranks, arenas] = job;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (ranks != 2 && ranks != 4 && ranks != 8) MPI_Abort(MPI_COMM_WORLD, 2);

  if (cudaMalloc(&arenas.of[rank], arenaBytes) != cudaSuccess) MPI_Abort(MPI_COMM_WORLD, 1);
  cudaMemset(arenas.of[rank], 0, arenaBytes);
  std::vector<__half> input(inputBytes / 2);
  for (size_t i = 0; i < input.size(); ++i) input[i] = float(i % 61 + rank);
  cudaMemcpy(arenas.of[rank], input.data(), inputBytes, cudaMemcpyDefault);
  cudaDeviceSynchronize();

  cudaIpcMemHandle_t handles[8];
  cudaIpcGetMemHandle(&handles[rank], arenas.of[rank]);
  MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, handles, sizeof handles[0], MPI_BYTE, MPI_COMM_WORLD);
  for (int peer = 0; peer < ranks; ++peer)
    if (peer != rank)
      cudaIpcOpenMemHandle(reinterpret_cast<void**>(&arenas.of[peer]), handles[peer], cudaIpcMemLazyEnablePeerAccess);
  return job;
}

// Zeroed arenas in pinned host memory, which all ranks share.
inline Arenas shareHostArenas(const Job& job, size_t arenaBytes) {
  const auto require = [](bool worked, const char* what) {
    if (worked) return;
    std::fprintf(stderr, "could not %s the arenas in host memory\n", what);
    MPI_Abort(MPI_COMM_WORLD, 1);
  };
  // /dev/shm is often too small in a container.
  const size_t bytes = job.ranks * arenaBytes;
  int owner[2] = {getpid(), job.rank == 0 ? memfd_create("arenas", 0) : -1};
  if (job.rank == 0) require(ftruncate(owner[1], bytes) == 0, "make");
  MPI_Bcast(owner, 2, MPI_INT, 0, MPI_COMM_WORLD);
  const std::string path = "/proc/" + std::to_string(owner[0]) + "/fd/" + std::to_string(owner[1]);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, open(path.c_str(), O_RDWR), 0);
  require(memory != MAP_FAILED, "map");
  require(cudaHostRegister(memory, bytes, cudaHostRegisterMapped) == cudaSuccess, "pin");
  void* onGpu = nullptr;
  require(cudaHostGetDevicePointer(&onGpu, memory, 0) == cudaSuccess, "reach");
  Arenas arenas{};
  for (int rank = 0; rank < job.ranks; ++rank) arenas.of[rank] = static_cast<char*>(onGpu) + rank * arenaBytes;
  MPI_Barrier(MPI_COMM_WORLD);
  return arenas;
}

// Microseconds per call for the slowest rank, from five replays of a graph of `calls`.
template <class Launch>
double timeInGraph(cudaStream_t stream, Launch launch, int calls = 20) {
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  for (int call = 0; call < calls; ++call) launch();
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&replay, graph);
  double seconds = 0;
  for (int replays : {1, 5}) {  // the first round warms up
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    for (int i = 0; i < replays; ++i) cudaGraphLaunch(replay, stream);
    cudaStreamSynchronize(stream);
    seconds = MPI_Wtime() - start;
  }
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return seconds * 1e6 / (5 * calls);
}
