// Kernels in the shapes that programs for MSCCL++ launch with 1,024 threads and no bound, so with 64 registers at most.

#include <mscclpp/concurrency_device.hpp>
#include <mscclpp/memory_channel_device.hpp>
#include <mscclpp/port_channel_device.hpp>

using Memory = mscclpp::MemoryChannelDeviceHandle;
using Port = mscclpp::PortChannelDeviceHandle;

__constant__ Port ports[16];
__device__ mscclpp::DeviceSyncer syncer;

__global__ void streamPorts(Port* channels, int rounds, uint64_t bytes) {
  Port& channel = channels[blockIdx.x];
  for (int round = 0; round < rounds; ++round) {
    channel.put(threadIdx.x * bytes, round * bytes, bytes);
    if (round % 8 == 0) channel.get(round * bytes, bytes);
  }
  __syncthreads();
  if (threadIdx.x != 0) return;
  channel.signal();
  channel.flush();
  channel.wait();
}

__global__ void pushTriggers(Port* channels, int rounds) {
  const mscclpp::FifoDeviceHandle fifo = channels[blockIdx.x].fifo_;
  for (int round = 0; round < rounds; ++round) {
    const uint64_t position = fifo.push({threadIdx.x + uint64_t{1}, static_cast<uint64_t>(round)});
    if (round % 8 == 0) fifo.sync(position);
  }
}

__global__ void gatherByWarps(int rank, int ranks, uint64_t bytes) {
  const Port channel = ports[threadIdx.x / 32];
  for (int step = 1; step < ranks; ++step) {
    if (threadIdx.x % 32 == 0) channel.putWithSignalAndFlush((rank + step) % ranks * bytes, rank * bytes, bytes, -1);
    __syncthreads();
    if (threadIdx.x % 32 == 0) channel.wait();
  }
}

template <class Channel>
__device__ void checkAndRenew(const Channel& channel, int round, int* data, int count, int* wrong) {
  if (threadIdx.x == 0) channel.wait();
  __syncthreads();
  for (int at = threadIdx.x; at < count; at += blockDim.x) {
    if (data[at]++ != round + at) *wrong = 1;
  }
  __syncthreads();
}

__global__ void bounceByPort(Port channel, int rounds, int* data, int count, int* wrong) {
  for (int round = 0; round < rounds; ++round) {
    checkAndRenew(channel, round, data, count, wrong);
    if (threadIdx.x == 0) channel.putWithSignal(0, count * sizeof(int));
    if (threadIdx.x == 0 && round % 64 == 0) channel.flush();
  }
}

__global__ void bounceByMemory(Memory channel, int rounds, int* data, int count, int* wrong) {
  for (int round = 0; round < rounds; ++round) {
    checkAndRenew(channel, round, data, count, wrong);
    channel.put(0, count * sizeof(int), threadIdx.x, blockDim.x);
    __syncthreads();
    if (threadIdx.x == 0) channel.signal();
  }
}

__global__ void exchangeByGrid(Memory* channels, int rank, int rounds, uint64_t bytes) {
  Memory& channel = channels[blockIdx.y];
  const uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x;
  for (int round = 0; round < rounds; ++round) {
    if (thread == 0) channel.relaxedSignal(), channel.relaxedWait();
    syncer.sync(gridDim.x);
    channel.put(rank * bytes, round * bytes, bytes, thread, blockDim.x * gridDim.x);
    channel.get(rank * bytes, round * bytes, bytes, thread, blockDim.x * gridDim.x);
    syncer.sync(gridDim.x);
    if (thread == 0) channel.signal(), channel.wait();
  }
}

__global__ void sumPackets(Memory* channels, int rank, int ranks, uint64_t count, uint32_t flag,
                           mscclpp::LL16Packet* inbox, uint2* sums) {
  Memory& channel = channels[blockIdx.y];
  const uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x;
  const uint32_t threads = blockDim.x * gridDim.x;
  channel.putPackets(rank * count * 16, 0, count * 8, thread, threads, flag);
  for (uint64_t at = thread; at < count; at += threads) {
    for (int peer = 0; peer < ranks; ++peer) {
      const uint2 part = inbox[peer * count + at].read(flag);
      sums[at] = {sums[at].x + part.x, sums[at].y + part.y};
    }
  }
  channel.unpackPackets(0, 0, count * 8, thread, threads, flag);
}
