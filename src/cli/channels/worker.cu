#include <algorithm>
#include <cstring>
#include <weft/atomic_device.hpp>

#include "cli/channels/worker.hpp"

#if WEFT_COMPILES_KERNELS
#include <weft/gpu_utils.hpp>
#endif

namespace weft::cli {

namespace {

constexpr int kHelperBlocks = 64;
constexpr int kHelperThreads = 512;
constexpr uint32_t kBarePolls = 1'000'000'000;

struct ThreadIndex {
  uint32_t id;
  uint32_t count;
};

WEFT_DEVICE_INLINE uint32_t pattern(uint64_t index, uint32_t seed) { return (index + seed) * 2654435761U; }

struct Fill {
  uint32_t* words;
  uint64_t count;
  uint32_t seed;
  uint32_t mask;

  WEFT_DEVICE_INLINE void operator()(ThreadIndex thread) const {
    for (uint64_t i = thread.id; i < count; i += thread.count) words[i] = pattern(i, seed) & mask;
  }
};

struct CountWrong {
  Area area;
  uint32_t seed;
  uint64_t* count;

  WEFT_DEVICE_INLINE void operator()(ThreadIndex thread) const {
    const auto* words = static_cast<const uint32_t*>(area.data);
    uint64_t wrong = 0;
    for (uint64_t at = 0; at < area.bytes; at += area.stride) {
      for (uint64_t i = at / 4 + thread.id; i < (at + area.used) / 4; i += thread.count) {
        wrong += words[i] != pattern(i, seed) ? 1 : 0;
      }
    }
    if (wrong > 0) atomicFetchAdd(count, wrong, memoryOrderRelaxed);
  }
};

template <PingPong::Kind kKind>
struct RunPingPong {
  PingPong pingPong;
  uint64_t* gaveUp;

  WEFT_DEVICE_INLINE void operator()(ThreadIndex /*thread*/) const {
    for (uint32_t flag = pingPong.roundsDone + 1; flag <= pingPong.roundsDone + pingPong.rounds; ++flag) {
      if (pingPong.first) send(flag);
      if (!receive(flag)) return atomicStore(gaveUp, 1, memoryOrderRelaxed);
      if (!pingPong.first) send(flag);
    }
  }

  template <class T>
  WEFT_DEVICE_INLINE T* at(void* memory) const {
    return reinterpret_cast<T*>(static_cast<char*>(memory) + pingPong.offset);
  }

  WEFT_DEVICE_INLINE void send(uint32_t flag) const {
    const MemoryChannelDeviceHandle& channel = pingPong.channel;
    if (kKind == PingPong::Signal) channel.signal();
    if (kKind == PingPong::BareSignal) atomicStore(at<uint32_t>(channel.dst_), flag, memoryOrderRelease);
    if (kKind == PingPong::Packet) channel.putPackets(pingPong.offset, pingPong.offset, sizeof(uint2), 0, 1, flag);
    if (kKind == PingPong::BarePacket) at<LL16Packet>(channel.dst_)->write(*at<uint2>(channel.src_), flag);
  }

  WEFT_DEVICE_INLINE bool receive(uint32_t flag) const {
    const MemoryChannelDeviceHandle& channel = pingPong.channel;
    if constexpr (kKind == PingPong::Signal) {
      return channel.wait();
    } else if constexpr (kKind == PingPong::Packet) {
      return channel.unpackPackets(pingPong.offset, pingPong.offset, sizeof(uint2), 0, 1, flag);
    } else {
      return receiveBare(flag);
    }
  }

  WEFT_DEVICE_INLINE bool receiveBare(uint32_t flag) const {
    const MemoryChannelDeviceHandle& channel = pingPong.channel;
    for (uint32_t polls = 0; polls < kBarePolls; ++polls) {
      if (kKind == PingPong::BareSignal) {
        if (atomicLoad(at<uint32_t>(channel.packetBuffer_), memoryOrderAcquire) == flag) return true;
      } else if (uint2 payload{}; !at<LL16Packet>(channel.packetBuffer_)->readOnce(flag, payload)) {
        *at<uint2>(channel.src_) = payload;
        return true;
      }
    }
    return false;
  }
};

struct Put {
  MemoryChannelDeviceHandle channel;
  uint64_t bytes;

  WEFT_DEVICE_INLINE void operator()(ThreadIndex thread) const { channel.put(0, 0, bytes, thread.id, thread.count); }
};

/// For whole multiples of its step.
struct BareCopy {
  MemoryChannelDeviceHandle channel;
  uint64_t bytes;

  WEFT_DEVICE_INLINE void operator()([[maybe_unused]] ThreadIndex thread) const {
#if WEFT_ON_GPU
    constexpr uint64_t kInFlight = 4;
    auto* to = static_cast<uint4*>(channel.dst_);
    const auto* from = static_cast<const uint4*>(channel.src_);
    for (uint64_t i = thread.id; i < bytes / sizeof(uint4); i += kInFlight * thread.count) {
      uint4 held[kInFlight];
      for (uint64_t k = 0; k < kInFlight; ++k) held[k] = from[i + k * thread.count];
      for (uint64_t k = 0; k < kInFlight; ++k) to[i + k * thread.count] = held[k];
    }
#else
    std::memcpy(channel.dst_, channel.src_, bytes);
#endif
  }
};

struct RunPortPingPong {
  PortChannelDeviceHandle port;
  bool first;
  int rounds;
  uint64_t bytes;

  WEFT_DEVICE_INLINE void operator()(ThreadIndex /*thread*/) const {
    for (int round = 0; round < rounds; ++round) {
      if (first) port.putWithSignal(0, bytes);
      if (!port.wait()) return;
      if (!first) port.putWithSignal(0, bytes);
    }
    port.flush();
  }
};

struct StreamPuts {
  PortChannelDeviceHandle port;
  bool first;
  Area area;

  WEFT_DEVICE_INLINE void operator()(ThreadIndex thread) const {
    for (uint64_t at = thread.id * area.stride; first && at < area.bytes; at += thread.count * area.stride) {
      port.put(at, area.used);
    }
#if WEFT_ON_GPU
    __syncthreads();
#endif
    if (thread.id != 0) return;
    if (first) port.signal();
    port.wait();
    if (!first) port.signal();
    port.flush();
  }
};

#if WEFT_COMPILES_KERNELS
template <class Body>
__global__ void runBody(Body body) {
  body(ThreadIndex{blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x});
}
#endif

}  // namespace

Worker::Worker(Device device) : device_(device), count_(std::make_shared<uint64_t>()) {
#if WEFT_COMPILES_KERNELS
  if (!onGpu()) return;
  WEFT_CUDA_THROW(cudaSetDevice(device.id));
  cudaStream_t stream = nullptr;
  WEFT_CUDA_THROW(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  stream_ = {stream, cudaStreamDestroy};
  void* pinned = nullptr;
  WEFT_CUDA_THROW(cudaMallocHost(&pinned, sizeof(uint64_t)));
  count_ = {new (pinned) uint64_t(), cudaFreeHost};
#endif
}

template <class Body>
void Worker::launch(const Body& body, [[maybe_unused]] int blocks, [[maybe_unused]] int threads) const {
  if (!onGpu()) return body(ThreadIndex{0, 1});
#if WEFT_COMPILES_KERNELS
  runBody<<<blocks, threads, 0, stream_.get()>>>(body);
  WEFT_CUDA_THROW(cudaGetLastError());
#endif
}

uint64_t Worker::takeCount() const {
#if WEFT_COMPILES_KERNELS
  if (onGpu()) WEFT_CUDA_THROW(cudaStreamSynchronize(stream_.get()));
#endif
  return std::exchange(*count_, 0);
}

void Worker::finish() const {
  if (takeCount() != 0) throw Error("a round trip got no answer", ErrorCode::Timeout);
}

void Worker::fill(const Buffer& buffer, uint32_t seed, uint64_t bytes) const {
  const uint64_t words = std::min<uint64_t>(bytes, buffer.size()) / 4;
  launch(Fill{static_cast<uint32_t*>(buffer.data()), words, seed, ~0U}, kHelperBlocks, kHelperThreads);
  finish();
}

void Worker::clear(const Buffer& buffer, uint64_t bytes) const {
  launch(Fill{static_cast<uint32_t*>(buffer.data()), bytes / 4, 0, 0}, kHelperBlocks, kHelperThreads);
  finish();
}

uint64_t Worker::countWrong(const Area& area, uint32_t seed) const {
  launch(CountWrong{area, seed, count_.get()}, kHelperBlocks, kHelperThreads);
  return takeCount();
}

void Worker::runPingPong(PingPong pingPong, PingPong::Kind kind, uint32_t roundsDone) const {
  pingPong.roundsDone = roundsDone;
  if (kind == PingPong::Signal) launch(RunPingPong<PingPong::Signal>{pingPong, count_.get()}, 1, 1);
  if (kind == PingPong::BareSignal) launch(RunPingPong<PingPong::BareSignal>{pingPong, count_.get()}, 1, 1);
  if (kind == PingPong::Packet) launch(RunPingPong<PingPong::Packet>{pingPong, count_.get()}, 1, 1);
  if (kind == PingPong::BarePacket) launch(RunPingPong<PingPong::BarePacket>{pingPong, count_.get()}, 1, 1);
}

void Worker::put(const MemoryChannelDeviceHandle& channel, uint64_t bytes, int blocks, bool bare) const {
  constexpr int kThreads = 1024;
  if (bare) {
    launch(BareCopy{channel, bytes}, blocks, kThreads);
  } else {
    launch(Put{channel, bytes}, blocks, kThreads);
  }
}

void Worker::runPingPong(const PortChannelDeviceHandle& port, bool first, int rounds, uint64_t bytes) const {
  launch(RunPortPingPong{port, first, rounds, bytes}, 1, 1);
}

void Worker::stream(const PortChannelDeviceHandle& port, bool first, const Area& area) const {
  launch(StreamPuts{port, first, area}, 1, area.used == area.bytes ? 1 : 256);
}

}  // namespace weft::cli
