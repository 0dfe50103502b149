// Two kernels swap arrays over InfiniBand. Each posts to its NIC by itself, with no proxy.

#include <weft/gpu_utils.hpp>
#include <weft/nic_context.hpp>
#include <weft/semaphore.hpp>

#include "two_ranks.hpp"

constexpr int kCount = 256;
constexpr size_t kBytes = kCount * sizeof(int);

// `data` holds an outbox, an inbox, and the count of right values.
__global__ void swap(weft::NicContextPoolDeviceHandle pool, weft::NicRemoteMemory dst, weft::NicLocalMemory src,
                     weft::NicRemoteMemory signal, weft::Host2DeviceSemaphoreDeviceHandle arrival, int rank,
                     int* data) {
  const int thread = static_cast<int>(threadIdx.x);
  data[thread] = 1000 * rank + thread + 1;
  const weft::NicContext context = pool.take();
  context.putWithSignal<weft::Callers::Block>(dst, kBytes, src, 0, kBytes, signal);
  pool.release(context);            // Our array is there.
  if (thread == 0) arrival.wait();  // The peer's is here.
  __syncthreads();
  if (data[kCount + thread] == 1000 * (1 - rank) + thread + 1) atomicAdd(data + 2 * kCount, 1);
}

void runRank(weft::Communicator& communicator, int rank) {
  const int peer = 1 - rank;
  weft::EndpointConfig config(weft::Transport::IB0);
  config.ib.mode = weft::EndpointConfig::Ib::Mode::Device;
  const weft::GpuBuffer<int> data(2 * kCount + 1);
  const weft::Connection connection = communicator.connect(config, peer).get();
  const weft::RegisteredMemory local = communicator.registerMemory(data.data(), data.bytes(), config.transport);
  communicator.sendMemory(local, peer);
  const weft::RegisteredMemory remote = communicator.recvMemory(peer).get();
  const weft::Host2DeviceSemaphore arrival(communicator, connection);

  const weft::NicContextPool pool({connection}, 1);
  swap<<<1, kCount>>>(pool.deviceHandle(), pool.remoteMemory(0, remote), pool.localMemory(local),
                      pool.signalOf(arrival.semaphore()), arrival.deviceHandle(), rank, data.data());
  WEFT_CUDA_THROW(cudaDeviceSynchronize());
  pool.check();

  int right = 0;
  weft::gpuMemcpy(&right, data.data() + 2 * kCount, 1);
  std::printf("rank %d found %d of %d right\n", rank, right, kCount);
  communicator.bootstrap()->barrier();  // The peer may still need our NIC's answers.
}

int main() { return runTwoRanks(runRank); }
