// The memory that a device's queues take, against the NIC model. Prints one figure a line, as "NAME VALUE", and notes
// after "#". It is the growth of GPU memory, pinned memory and the heap, at both ends. What a real NIC's driver would
// keep for itself is not in it.
//
// usage: bench_nic_memory cpu|gpu

#include <sys/wait.h>

#include <fstream>
#include <functional>
#include <weft/nic_context.hpp>

#include "heap_use.hpp"
#include "nic_rig.hpp"

#ifdef WEFT_HAS_CUDA
#include <weft/cuda/check.hpp>
#endif

namespace {

// So many that the 2 MiB in which GPU memory grows hardly show.
constexpr int kContexts = 512;
constexpr int kManyPeers = 16;

/// In bytes.
struct Footprint {
  double gpu = 0;
  double pinned = 0;
  double heap = 0;
  double queues = 0;  ///< As the model sees them. They lie in the three above.
};

#ifdef WEFT_HAS_CUDA
/// Asks about every page, because Linux does not count what CUDA pins as locked.
double pinnedBytes() {
  double bytes = 0;
  std::ifstream mappings("/proc/self/maps");
  for (std::string line; std::getline(mappings, line);) {
    void* start = nullptr;
    void* end = nullptr;
    char writable = 0;
    if (std::sscanf(line.c_str(), "%p-%p %*c%c", &start, &end, &writable) != 3 || writable != 'w') continue;
    for (const char* page = static_cast<char*>(start); page < end; page += getpagesize()) {
      cudaPointerAttributes attributes{};
      const bool isKnown = cudaPointerGetAttributes(&attributes, page) == cudaSuccess;
      if (isKnown && attributes.type == cudaMemoryTypeHost) bytes += getpagesize();
    }
  }
  return bytes;
}
#endif

Footprint footprint(const NicModel& model, [[maybe_unused]] weft::Device device) {
  Footprint now;
  const NicModelCounters counted = model.counters();
  now.queues = static_cast<double>(counted.directSendQueueBytes + counted.directCompletionQueueBytes);
  now.heap = static_cast<double>(heapUse().liveBytes);
#ifdef WEFT_HAS_CUDA
  if (device.type == weft::DeviceType::GPU) {
    size_t available = 0;
    size_t total = 0;
    WEFT_CUDA_THROW(cudaMemGetInfo(&available, &total));
    now.gpu = static_cast<double>(total - available);
    now.pinned = pinnedBytes();
  }
#endif
  return now;
}

/// Keeps its pools, because a later one would reuse their memory.
class Pools {
 public:
  explicit Pools(weft::Device device) : device_(device), rig_(device, NicRig::Mode::Device, 4096) {}

  /// Reports the KiB for each context of a new pool, and returns the bytes of their queues.
  double add(const std::string& name, int peers) {
    std::vector<weft::Connection> connections(peers);
    for (weft::Connection& connection : connections) connection = rig_.connect();
    pools_.emplace_back(connections, 1);  // Takes what is needed only once.
    const Footprint before = footprint(model_, device_);
    pools_.emplace_back(connections, kContexts).check();
    const Footprint after = footprint(model_, device_);

    const auto each = [&](double Footprint::* part) { return (after.*part - before.*part) / kContexts / 1024; };
    const double total = each(&Footprint::gpu) + each(&Footprint::pinned) + each(&Footprint::heap);
    std::printf("# KiB: %.1f on the GPU, %.1f pinned and %.1f on the heap, of which %.1f are the NIC's queues\n",
                each(&Footprint::gpu), each(&Footprint::pinned), each(&Footprint::heap), each(&Footprint::queues));
    require(total >= each(&Footprint::queues), "less memory was found than the queues take");
    report(name, total);
    return after.queues - before.queues;
  }

 private:
  const NicModel model_;
  const weft::Device device_;
  NicRig rig_;
  std::vector<weft::NicContextPool> pools_;
};

/// In a new process, which has no memory to reuse.
bool measureApart(weft::Device device, const char* connection, const char* place,
                  const std::function<void(Pools&)>& body) {
  const pid_t child = fork();
  if (child == 0) {
    setenv("WEFT_IB_CONNECTION", connection, 1);
    setenv("WEFT_IB_SEND_QUEUE", place, 1);
    setenv("WEFT_IB_COMPLETION_QUEUE", place, 1);
    std::exit(statusOf([&] {
      Pools pools(device);
      body(pools);
    }));
  }
  int state = 0;
  return child > 0 && waitpid(child, &state, 0) == child && state == 0;
}

bool measureReliable(weft::Device device, const char* place) {
  return measureApart(device, "reliable", place,
                      [&](Pools& pools) { pools.add(std::string("kib_per_queue_pair,queues=") + place, 1); });
}

bool measureDynamic(weft::Device device) {
  return measureApart(device, "dynamic", "gpu", [](Pools& pools) {
    const std::string name = "kib_per_dynamic_context,peers=";
    const double forOne = pools.add(name + "1", 1);
    report("dynamic_queue_growth", pools.add(name + std::to_string(kManyPeers), kManyPeers) / forOne);
  });
}

}  // namespace

int main(int argc, char** argv) {
  const std::string device = argc == 2 ? argv[1] : "";
  constexpr weft::Device kCpu(weft::DeviceType::CPU);
  if (device == "cpu") return measureReliable(kCpu, "host") && measureDynamic(kCpu) ? 0 : 1;
#ifdef WEFT_HAS_CUDA
  constexpr weft::Device kGpu(weft::DeviceType::GPU, 0);
  if (device == "gpu")
    return measureReliable(kGpu, "gpu") && measureReliable(kGpu, "host") && measureDynamic(kGpu) ? 0 : 1;
#endif
  std::fprintf(stderr, "usage: bench_nic_memory cpu|gpu; the GPU needs a build with CUDA\n");
  return 2;
}
