// What the hardware allows a mixture of experts: bare kernels for dispatch and combine, for 2, 4 or 8 processes on
// GPU 0. Tokens are BFloat16 with a hidden size of 7,168, and choose 8 of 256 experts evenly. A token goes once to each
// rank that has one of its experts, into a fixed slot, and its owner pulls and sums the answers. The kernels have no
// deadlines, checks, packing or routing. This is a yardstick, not library code.
//
// usage: tools/with-mps 60 mpirun -np N bench_experts_floor
// Prints microseconds for a dispatch and a combine, from five replays of a graph of 20. Every result is checked.

#include <cuda_bf16.h>

#include <numeric>
#include <random>

#include "floor.hpp"

constexpr int kMaxTokens = 4096, kHidden = 7168, kRowVectors = kHidden / 8, kExperts = 256, kChoices = 8;
// Each rank's arena: input, output, barrier flags, and an inbox for each sender.
constexpr size_t kMaxBytes = size_t{kMaxTokens} * kHidden * 2, kOutput = kMaxBytes, kFlags = 2 * kMaxBytes;
constexpr size_t kInboxes = kFlags + (1 << 20), kArenaBytes = kInboxes + 8 * kMaxBytes;

__device__ unsigned barrierEpoch[256];  // per block; in device memory, so graphs can replay

template <int N>
__device__ void barrier(const Arenas& arenas, int rank, cuda::memory_order store, cuda::memory_order load) {
  const unsigned epoch = barrierEpoch[blockIdx.x] + 1;
  __syncthreads();
  if (const int peer = threadIdx.x; peer < N) {
    Flag(reinterpret_cast<unsigned*>(arenas.of[peer] + kFlags)[blockIdx.x * 8 + rank]).store(epoch, store);
    while (Flag(reinterpret_cast<unsigned*>(arenas.of[rank] + kFlags)[blockIdx.x * 8 + peer]).load(load) < epoch) {
    }
  }
  if (threadIdx.x == 0) barrierEpoch[blockIdx.x] = epoch;
  __syncthreads();
}

__device__ uint4* inbox(const Arenas& arenas, int receiver, int sender) {
  return reinterpret_cast<uint4*>(arenas.of[receiver] + kInboxes + sender * kMaxBytes);
}

__device__ void addPair(float* sum, unsigned pair) {
  sum[0] += __uint_as_float(pair << 16);
  sum[1] += __uint_as_float(pair & 0xffff0000);
}

__device__ unsigned packPair(float low, float high) {
  const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
  return reinterpret_cast<const unsigned&>(pair);
}

// A token's mask has a bit for each rank that it goes to.
template <int N>
__global__ void __launch_bounds__(1024)
    dispatch(const __grid_constant__ Arenas arenas, int rank, const unsigned char* masks, int vectors) {
  constexpr int kUnroll = 4;
  const int stride = gridDim.x * blockDim.x;
  for (int first = blockIdx.x * blockDim.x + threadIdx.x; first < vectors; first += kUnroll * stride) {
    uint4 got[kUnroll];
    unsigned mask[kUnroll] = {};
    for (int u = 0; u < kUnroll; ++u) {
      if (const int i = first + u * stride; i < vectors) {
        got[u] = reinterpret_cast<uint4*>(arenas.of[rank])[i];
        mask[u] = masks[i / kRowVectors];
      }
    }
    for (int u = 0; u < kUnroll; ++u)
      for (int peer = 0; peer < N; ++peer)
        if (mask[u] >> peer & 1) inbox(arenas, peer, rank)[first + u * stride] = got[u];
  }
  barrier<N>(arenas, rank, cuda::memory_order_release, cuda::memory_order_acquire);
}

template <int N>
__global__ void __launch_bounds__(1024)
    combine(const __grid_constant__ Arenas arenas, int rank, const unsigned char* masks, int vectors) {
  constexpr int kUnroll = 8 / N;
  barrier<N>(arenas, rank, cuda::memory_order_relaxed, cuda::memory_order_relaxed);
  const int stride = gridDim.x * blockDim.x;
  for (int first = blockIdx.x * blockDim.x + threadIdx.x; first < vectors; first += kUnroll * stride) {
    uint4 got[kUnroll][N] = {};
    for (int u = 0; u < kUnroll; ++u) {
      const int i = first + u * stride;
      const unsigned mask = i < vectors ? masks[i / kRowVectors] : 0;
      for (int peer = 0; peer < N; ++peer)
        if (mask >> peer & 1) got[u][peer] = inbox(arenas, peer, rank)[i];
    }
    for (int u = 0; u < kUnroll && first + u * stride < vectors; ++u) {
      float sum[8] = {};
      for (const uint4& part : got[u]) {
        addPair(sum, part.x);
        addPair(sum + 2, part.y);
        addPair(sum + 4, part.z);
        addPair(sum + 6, part.w);
      }
      reinterpret_cast<uint4*>(arenas.of[rank] + kOutput)[first + u * stride] = {
          packPair(sum[0], sum[1]), packPair(sum[2], sum[3]), packPair(sum[4], sum[5]), packPair(sum[6], sum[7])};
    }
  }
}

std::vector<unsigned char> chooseRanks(const Job& job) {
  std::mt19937 random(job.rank);
  std::vector<int> experts(kExperts);
  std::iota(experts.begin(), experts.end(), 0);
  std::vector<unsigned char> masks(kMaxTokens);
  for (unsigned char& mask : masks) {
    std::shuffle(experts.begin(), experts.end(), random);
    for (int choice = 0; choice < kChoices; ++choice) mask |= 1 << experts[choice] / (kExperts / job.ranks);
  }
  return masks;
}

// Eight times the largest is still exact in BFloat16.
float inputAt(const Job& job, size_t index) { return float(index % 23 + job.rank); }

bool isRight(const Job& job, const std::vector<unsigned char>& masks, int tokens) {
  std::vector<__nv_bfloat16> result(size_t(tokens) * kHidden);
  bool right =
      cudaMemcpy(result.data(), job.arenas.of[job.rank] + kOutput, 2 * result.size(), cudaMemcpyDefault) == cudaSuccess;
  for (size_t i = 0; i < result.size(); ++i)
    right &= float(result[i]) == inputAt(job, i) * float(__builtin_popcount(masks[i / kHidden]));
  return right;
}

template <int N>
void run(const Job& job) {
  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  std::vector<__nv_bfloat16> input(kMaxBytes / 2);
  for (size_t i = 0; i < input.size(); ++i) input[i] = inputAt(job, i);
  cudaMemcpy(job.arenas.of[job.rank], input.data(), kMaxBytes, cudaMemcpyDefault);
  const std::vector<unsigned char> masks = chooseRanks(job);
  unsigned char* masksOnGpu = nullptr;
  cudaMalloc(&masksOnGpu, masks.size());
  cudaMemcpy(masksOnGpu, masks.data(), masks.size(), cudaMemcpyDefault);

  for (const int tokens : {1, 16, 128, kMaxTokens}) {
    cudaMemset(job.arenas.of[job.rank] + kOutput, 0, kMaxBytes);
    cudaDeviceSynchronize();
    const int vectors = tokens * kRowVectors, blocks = std::clamp(vectors / 256, 1, 128 / N);
    const int threads = std::min((vectors / blocks + 31) / 32 * 32, 1024);
    const double microseconds = timeInGraph(stream, [&] {
      dispatch<N><<<blocks, threads, 0, stream>>>(job.arenas, job.rank, masksOnGpu, vectors);
      combine<N><<<blocks, threads, 0, stream>>>(job.arenas, job.rank, masksOnGpu, vectors);
    });
    if (!isRight(job, masks, tokens)) MPI_Abort(MPI_COMM_WORLD, 1);
    if (job.rank == 0) std::printf("%d ranks %5d tokens %9.2f us\n", N, tokens, microseconds);
  }
}

int main() {
  const Job job = join(kArenaBytes, 0);  // Its input would be in half precision.
  job.ranks == 2 ? run<2>(job) : job.ranks == 4 ? run<4>(job) : run<8>(job);
  MPI_Finalize();
}
