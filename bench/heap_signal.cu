// The round trip of a put with a signal between two GPUs' heaps, beside the same over a memory channel. Its time
// depends on where the words lie, so each figure is a mean over 16 places, and the median of five such means.
//
// usage: weft run -n 2 -- bench_heap_signal

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <weft/gpu_utils.hpp>
#include <weft/memory_channel.hpp>
#include <weft/symmetric_heap.hpp>

namespace {

using weft::Callers;

constexpr int kPlaces = 16;
constexpr int kTrips = 2000;
constexpr size_t kWordsOfAPlace = 1024;

struct OverChannel {
  weft::MemoryChannelDeviceHandle channel;

  template <Callers kCallers>
  __device__ void send(size_t words, uint64_t /*trip*/) const {
    channel.put(0, words * sizeof(uint64_t), threadIdx.x, blockDim.x);
    if (kCallers == Callers::Block) __syncthreads();
    if (threadIdx.x == 0) channel.signal();
  }
  template <Callers kCallers>
  __device__ void receive(uint64_t /*trip*/) const {
    if (threadIdx.x == 0) channel.wait();
    if (kCallers == Callers::Block) __syncthreads();
  }
};

struct OverHeap {
  weft::SymmetricHeapDeviceHandle heap;
  uint64_t* inbox;
  const uint64_t* outbox;
  uint64_t* signal;

  template <Callers kCallers>
  __device__ void send(size_t words, uint64_t /*trip*/) const {
    heap.putWithSignal<kCallers>(inbox, outbox, words, signal, 1, weft::SignalOp::Add, 1 - heap.rank());
  }
  template <Callers kCallers>
  __device__ void receive(uint64_t trip) const {
    heap.waitUntil<kCallers>(signal, weft::Comparison::GreaterOrEqual, trip);
  }
};

template <Callers kCallers, class Way>
__global__ void __launch_bounds__(256) bounce(const Way way, int rank, size_t words, uint64_t tripsBefore) {
  for (uint64_t trip = tripsBefore + 1; trip <= tripsBefore + kTrips; ++trip) {
    if (rank == 1) way.template receive<kCallers>(trip);
    way.template send<kCallers>(words, trip);
    if (rank == 0) way.template receive<kCallers>(trip);
  }
}

class Bench {
 public:
  Bench() : team_(weft::Team::fromEnvironment()), communicator_(meet()), heap_(team_, 1 << 20) {
    const int peer = 1 - team_.rank();
    const weft::Connection connection = communicator_.connect(weft::Transport::CudaIpc, peer).get();
    for (int place = 0; place < kPlaces; ++place) {
      const OverHeap& way =
          heaps_.emplace_back(OverHeap{heap_.deviceHandle(), heap_.allocate<uint64_t>(kWordsOfAPlace),
                                       heap_.allocate<uint64_t>(kWordsOfAPlace), heap_.allocate<uint64_t>(1)});
      communicator_.sendMemory(exposed_.emplace_back(expose(way.inbox)), peer);
      const weft::RegisteredMemory theirs = communicator_.recvMemory(peer).get();
      channels_.emplace_back(communicator_.buildSemaphore(connection, peer).get(), theirs, expose(way.outbox));
    }
  }

  template <Callers kCallers>
  void compare(size_t words) {
    std::array<double, 6> channel{};
    std::array<double, 6> heap{};
    for (size_t run = 0; run < heap.size(); ++run, trips_ += kTrips) {
      for (int place = 0; place < kPlaces; ++place) {
        channel[run] += measure<kCallers>(OverChannel{channels_[place].deviceHandle()}, heaps_[place], words) / kPlaces;
        heap[run] += measure<kCallers>(heaps_[place], heaps_[place], words) / kPlaces;
      }
    }
    for (auto& [name, times] : {std::pair("channel", &channel), std::pair("heap", &heap)}) {
      std::sort(times->begin() + 1, times->end());  // The first warms up.
      if (team_.rank() == 0) std::printf("%s_%zuB %.3f\n", name, words * sizeof(uint64_t), (*times)[3]);
    }
  }

 private:
  std::shared_ptr<weft::Bootstrap> meet() {
    if (team_.size() != 2) throw std::invalid_argument("it takes two ranks");
    return weft::TcpBootstrap::fromEnvironment();
  }

  weft::RegisteredMemory expose(const uint64_t* words) {
    return communicator_.registerMemory(const_cast<uint64_t*>(words), kWordsOfAPlace * sizeof *words,
                                        weft::Transport::CudaIpc);
  }

  template <Callers kCallers, class Way>
  double measure(const Way& way, const OverHeap& memory, size_t words) {
    std::vector<uint64_t> values(words, ++transfers_);
    weft::gpuMemcpy(const_cast<uint64_t*>(memory.outbox), values.data(), words);
    communicator_.bootstrap()->barrier();
    const auto start = std::chrono::steady_clock::now();
    bounce<kCallers><<<1, kCallers == Callers::Block ? 256 : 1>>>(way, team_.rank(), words, trips_);
    WEFT_CUDA_THROW(cudaDeviceSynchronize());
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    communicator_.check(), heap_.barrier();
    weft::gpuMemcpy(values.data(), memory.inbox, words);
    if (values != std::vector(words, transfers_)) throw std::runtime_error("a put gave wrong bytes");
    return time.count() / kTrips;
  }

  weft::Team team_;
  weft::Communicator communicator_;
  weft::SymmetricHeap heap_;
  std::vector<OverHeap> heaps_;
  std::vector<weft::RegisteredMemory> exposed_;
  std::vector<weft::MemoryChannel> channels_;
  uint64_t trips_ = 0;
  uint64_t transfers_ = 0;
};

}  // namespace

int main() try {
  Bench bench;
  bench.compare<Callers::Thread>(1);
  bench.compare<Callers::Block>(512);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
