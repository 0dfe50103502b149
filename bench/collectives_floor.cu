// What the hardware allows the other collectives on plain buffers, which peers cannot map: bare kernels that go through
// scratch, for 2, 4 or 8 processes on GPU 0. They have no checks, deadlines, tails or other types than half precision,
// and data goes straight from each sender to each receiver. This is a yardstick, not library code.
//
// usage: tools/with-mps 60 mpirun -np N bench_collectives_floor
// Prints microseconds per call, by the size of the larger buffer. Every result is checked.

#include <cstring>

#include "floor.hpp"

// Each rank's arena: input, output, scratch, flags. Peers touch only the last two.
constexpr size_t kMaxBytes = 64 << 20, kOutput = kMaxBytes, kScratch = 2 * kMaxBytes, kScratchBytes = 16 << 20;
constexpr size_t kFlags = kScratch + kScratchBytes, kArenaBytes = kFlags + (1 << 20);

// A collective, as one rank sees it. It goes in steps, which use the two halves of the scratch in turn.
struct Shape {
  const char* name;
  unsigned to, from;       // a bit for each rank, perhaps this one too
  bool inParts, outParts;  // whether the buffer has a part for each rank
  bool sums;
  bool oneWay;  // a sender does not hear from its receivers anyway, so they must say when a half is free
};

// Of one block. The steps are in device memory, so graphs can replay.
struct alignas(128) Steps {
  unsigned written[8], read[8];  // by peer
  unsigned own;
};

__device__ Steps& stepsOf(const Arenas& arenas, int rank) {
  return reinterpret_cast<Steps*>(arenas.of[rank] + kFlags)[blockIdx.x];
}

__host__ __device__ bool has(unsigned ranks, unsigned rank) { return rank < 8 && (ranks >> rank & 1) != 0; }

__device__ void awaitFreeHalf(const Arenas& arenas, const Shape& shape, int rank, unsigned step) {
  if (!shape.oneWay) return;
  if (threadIdx.x != rank && has(shape.to, threadIdx.x))
    while (Flag(stepsOf(arenas, rank).read[threadIdx.x]).load(cuda::memory_order_relaxed) + 2 < step) {
    }
  __syncthreads();
}

// Relaxed, because the loads of this step have all returned by now.
__device__ void endStep(const Arenas& arenas, const Shape& shape, int rank, unsigned step) {
  __syncthreads();
  if (threadIdx.x == rank) stepsOf(arenas, rank).own = step;
  if (shape.oneWay && threadIdx.x != rank && has(shape.from, threadIdx.x))
    Flag(stepsOf(arenas, threadIdx.x).read[rank]).store(step, cuda::memory_order_relaxed);
}

// Senders push, flag beside data. A part has `words` of 8 bytes.
template <int N>
__global__ void __launch_bounds__(256, 3)
    packets(const __grid_constant__ Arenas arenas, const __grid_constant__ Shape shape, int rank, int words) {
  const unsigned step = stepsOf(arenas, rank).own + 1;
  const size_t half = kScratch + (step & 1) * (kScratchBytes / 2);
  const auto* in = reinterpret_cast<const uint2*>(arenas.of[rank]);
  auto* out = reinterpret_cast<uint2*>(arenas.of[rank] + kOutput);
  awaitFreeHalf(arenas, shape, rank, step);
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < words; i += gridDim.x * blockDim.x) {
    uint4 got[N];
#pragma unroll
    for (int peer = 0; peer < N; ++peer) {
      const uint2 value = has(shape.to, peer) ? in[(shape.inParts ? peer * words : 0) + i] : uint2{};
      got[peer] = {value.x, step, value.y, step};
    }
#pragma unroll
    for (int peer = 0; peer < N; ++peer)
      if (peer != rank && has(shape.to, peer))
        asm volatile("st.volatile.global.v4.u32 [%0], {%1,%2,%3,%2};" ::"l"(arenas.of[peer] + half +
                                                                            (size_t(rank) * words + i) * 16),
                     "r"(got[peer].x), "r"(step), "r"(got[peer].z));
    for (bool all = false; !all;) {
#pragma unroll
      for (int peer = 0; peer < N; ++peer)
        if (peer != rank && has(shape.from, peer))
          asm volatile("ld.volatile.global.v4.u32 {%0,%1,%2,%3}, [%4];"
                       : "=r"(got[peer].x), "=r"(got[peer].y), "=r"(got[peer].z), "=r"(got[peer].w)
                       : "l"(arenas.of[rank] + half + (size_t(peer) * words + i) * 16));
      all = true;
#pragma unroll
      for (int peer = 0; peer < N; ++peer) all &= got[peer].y == step && got[peer].w == step;
    }
    uint2 sum{};
#pragma unroll
    for (int peer = 0; peer < N; ++peer) {
      if (!has(shape.from, peer)) continue;
      sum = {add(sum.x, got[peer].x), add(sum.y, got[peer].z)};
      if (!shape.sums) out[(shape.outParts ? peer * words : 0) + i] = {got[peer].x, got[peer].z};
    }
    if (shape.sums && shape.from != 0) out[i] = sum;
  }
  endStep(arenas, shape, rank, step);
}

// Senders copy a tile into their own scratch, and receivers read it there. A part has `vectors` of 16 bytes. A thread
// takes Depth of them from each of Parts parts of the input.
template <int N, int Parts, int Depth>
__global__ void __launch_bounds__(1024)
    tiles(const __grid_constant__ Arenas arenas, const __grid_constant__ Shape shape, int rank, int vectors) {
  constexpr int kTile = 1024 * Depth;
  const auto* in = reinterpret_cast<const uint4*>(arenas.of[rank]);
  auto* out = reinterpret_cast<uint4*>(arenas.of[rank] + kOutput);
  const int ownPart = Parts > 1 ? rank : 0;
  unsigned step = stepsOf(arenas, rank).own;
  for (int tile = blockIdx.x * kTile; tile < vectors; tile += gridDim.x * kTile) {
    ++step;
    const int first = tile + threadIdx.x;
    const auto slot = [&](int owner, int part) {
      return reinterpret_cast<uint4*>(arenas.of[owner] + kScratch) +
             ((blockIdx.x * 2 + (step & 1)) * Parts + part) * kTile + threadIdx.x;
    };
    awaitFreeHalf(arenas, shape, rank, step);
    if ((shape.to & ~(1U << rank)) != 0) {
      uint4 got[Parts * Depth];
#pragma unroll
      for (int k = 0; k < Parts * Depth; ++k)
        if (first + k % Depth * 1024 < vectors) got[k] = in[k / Depth * vectors + first + k % Depth * 1024];
#pragma unroll
      for (int k = 0; k < Parts * Depth; ++k)
        if (first + k % Depth * 1024 < vectors && (Parts == 1 || k / Depth != rank))
          slot(rank, k / Depth)[k % Depth * 1024] = got[k];
    }
    __syncthreads();
    if (const unsigned peer = threadIdx.x; peer != rank) {
      if (has(shape.to, peer)) Flag(stepsOf(arenas, peer).written[rank]).store(step, cuda::memory_order_release);
      while (has(shape.from, peer) &&
             Flag(stepsOf(arenas, rank).written[peer]).load(cuda::memory_order_acquire) < step) {
      }
    }
    __syncthreads();

    uint4 sums[Depth] = {};
#pragma unroll
    for (int peer = 0; peer < N; ++peer) {
      if (!has(shape.from, peer)) continue;
      const uint4* source = peer == rank ? in + ownPart * vectors + first : slot(peer, ownPart);
      uint4 got[Depth] = {};
#pragma unroll
      for (int k = 0; k < Depth; ++k)
        if (first + k * 1024 < vectors) got[k] = source[k * 1024];
#pragma unroll
      for (int k = 0; k < Depth; ++k) {
        uint4& sum = sums[k];
        sum = {add(sum.x, got[k].x), add(sum.y, got[k].y), add(sum.z, got[k].z), add(sum.w, got[k].w)};
        if (first + k * 1024 < vectors && (!shape.sums || peer == N - 1))
          out[(shape.outParts ? peer * vectors : 0) + first + k * 1024] = shape.sums ? sum : got[k];
      }
    }
    endStep(arenas, shape, rank, step);
  }
}

bool isRight(const Job& job, const Shape& shape, size_t count) {
  std::vector<__half> result(count * (shape.outParts ? job.ranks : 1));
  bool right =
      cudaMemcpy(result.data(), job.arenas.of[job.rank] + kOutput, 2 * result.size(), cudaMemcpyDefault) == cudaSuccess;
  for (int peer = 0; peer < (shape.sums ? 1 : job.ranks); ++peer) {
    if (!has(shape.from, peer)) continue;
    __half period[61];
    for (size_t i = 0; i < 61; ++i) {
      const int place = int(((shape.inParts ? job.rank * count : 0) + i) % 61),
                rankSum = job.ranks * (job.ranks - 1) / 2;
      period[i] = float(shape.sums ? job.ranks * place + rankSum : place + peer);
    }
    const __half* part = &result[shape.outParts ? peer * count : 0];
    for (size_t i = 0; i < count; i += 61)
      right &= std::memcmp(part + i, period, 2 * std::min<size_t>(61, count - i)) == 0;
  }
  return right;
}

template <int N>
void run(const Job& job) {
  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  const int rank = job.rank;
  const unsigned all = (1U << N) - 1, allAtRoot = rank == 0 ? all : 0;
  const Shape shapes[] = {{"all-gather", all, all, false, true, false, false},
                          {"reduce-scatter", all, all, true, false, true, false},
                          {"all-to-all", all, all, true, true, false, false},
                          {"broadcast", allAtRoot, 1, false, false, false, true},
                          {"reduce", 1, allAtRoot, false, false, true, true},
                          {"send-recv", 1U << (rank + 1) % N, 1U << (rank + N - 1) % N, false, false, false, N > 2}};
  for (const Shape& shape : shapes) {
    for (size_t bytes = 1 << 10; bytes <= kMaxBytes; bytes *= 16) {
      const int part = int(shape.inParts || shape.outParts ? bytes / N : bytes);
      const auto measure = [&](const char* name, auto kernel, int units, int unitsPerBlock, int threads,
                               int mostBlocks) {
        cudaMemset(job.arenas.of[rank] + kOutput, 0, kArenaBytes - kOutput);
        cudaDeviceSynchronize();
        const int blocks = std::clamp(units / unitsPerBlock, 1, mostBlocks);
        const double microseconds =
            timeInGraph(stream, [&] { kernel<<<blocks, threads, 0, stream>>>(job.arenas, shape, rank, units); });
        if (!isRight(job, shape, part / 2)) MPI_Abort(MPI_COMM_WORLD, 1);
        if (rank == 0) std::printf("%d ranks %-14s %-10s %9zu B %8.2f us\n", N, shape.name, name, bytes, microseconds);
      };
      if (bytes <= 256 << 10) measure("packets", packets<N>, part / 8, 256, 256, 256 / N);
      if (bytes < 256 << 10) continue;
      measure("tiles", shape.inParts ? tiles<N, N, 1> : tiles<N, 1, 1>, part / 16, 1024, 1024, 128 / N);
      if (!shape.inParts) measure("deep-tiles", tiles<N, 1, 4>, part / 16, 4096, 1024, 128 / N);
      if (shape.inParts && N == 2) measure("deep-tiles", tiles<2, 2, 4>, part / 16, 4096, 1024, 64);
    }
  }
}

int main() {
  const Job job = join(kArenaBytes, kMaxBytes);
  job.ranks == 2 ? run<2>(job) : job.ranks == 4 ? run<4>(job) : run<8>(job);
  MPI_Finalize();
}
