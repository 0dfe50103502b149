// How fast a device posts small entries to the NIC model. Prints one figure a line, as "NAME VALUE", and notes after
// "#". Every thread puts 8 bytes at a time, with gaps at the target so that none merge.
//
// usage: bench_nic_posting cpu|gpu [KEY=VALUE...]
//   The keys are the fields of Variant, and choose one variant in place of the usual list.

#include <algorithm>
#include <chrono>
#include <map>
#include <numeric>
#include <thread>
#include <weft/nic_context.hpp>

#include "nic_rig.hpp"

#if WEFT_COMPILES_KERNELS
#include <weft/gpu_utils.hpp>
#endif

namespace {

using Clock = std::chrono::steady_clock;
using Words = std::vector<std::string>;

constexpr uint64_t kWordBytes = sizeof(uint64_t);

struct Variant {
  Variant(bool onGpu, const Words& settings) : blocks(onGpu ? 128 : 2), threads(onGpu ? 256 : 1) {
    const std::map<std::string, uint32_t*> numbers{
        {"blocks", &blocks}, {"threads", &threads}, {"sharing", &sharing}, {"depth", &depth}, {"laps", &laps}};
    for (const std::string& setting : settings) {
      const std::string key = setting.substr(0, setting.find('='));
      const std::string value = setting.substr(std::min(key.size() + 1, setting.size()));
      if (key == "connection" || key == "queue") {
        (key == "queue" ? queue : connection) = value;
      } else {
        const bool isNumber = value.size() <= 5 && value.find_first_not_of("0123456789") == std::string::npos;
        require(numbers.count(key) != 0 && isNumber && std::stoi("0" + value) > 0, "cannot use " + setting);
        *numbers.at(key) = std::stoi(value);
      }
      name += "," + setting;
    }
    require(onGpu || threads == 1, "on the CPU, a block is one thread");
    require(blocks % sharing == 0, "blocks must be a multiple of sharing");
  }

  uint32_t contexts() const { return blocks / sharing; }
  uint64_t entries() const { return uint64_t{contexts()} * depth * laps; }
  bool isBurst() const { return laps == 1; }

  uint32_t blocks;
  uint32_t threads;
  uint32_t sharing = 1;  ///< Blocks for each context.
  uint32_t depth = 1024;
  uint32_t laps = 1;  ///< How often each queue is filled.
  std::string connection = "reliable";
  std::string queue = "gpu";  ///< Where a GPU's send queues lie.
  std::string name;
};

std::vector<Words> usualVariants(bool onGpu) {
  if (!onGpu) {
    return {{"depth=16384"}, {"depth=16384", "connection=dynamic"}, {"depth=16384", "sharing=2"}, {"laps=16"}};
  }
  return {{},
          {"connection=dynamic"},
          {"queue=host"},
          {"queue=host", "connection=dynamic"},
          {"threads=32"},
          {"threads=1024"},
          {"blocks=32", "depth=4096"},
          {"blocks=512", "depth=256"},
          {"blocks=32", "sharing=32", "depth=16384"},
          {"blocks=16", "laps=4"}};
}

/// Posting and waiting are one kernel, because loading a second would hold up the model's copies.
struct Work {
  weft::NicContextPoolDeviceHandle pool;
  weft::NicLocalMemory local;
  weft::NicRemoteMemory remote;
  uint32_t sharing;
  uint32_t entriesPerContext;  ///< 0 waits for those that were posted.

  /// The host hears of a fault from the pool.
  WEFT_DEVICE_INLINE void operator()(uint32_t block, uint32_t thread, uint32_t threads) const {
    const weft::NicContext context = pool.shared(block / sharing);
    const uint32_t caller = block % sharing * threads + thread;
    const uint64_t first = uint64_t{block / sharing} * entriesPerContext;
    for (uint64_t entry = first + caller; entry < first + entriesPerContext; entry += sharing * threads) {
      if (!context.put(remote, 2 * entry * kWordBytes, local, entry * kWordBytes, kWordBytes)) return;
    }
    if (entriesPerContext == 0 && caller == 0) context.quiet();
  }
};

double microsecondsSince(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

struct Cpu {
  static constexpr weft::Device kDevice{weft::DeviceType::CPU};

  static void copy(uint64_t* to, const uint64_t* from, size_t words) { std::copy_n(from, words, to); }

  static void run(const Variant& variant, const Work& work) {
    std::vector<std::thread> blocks(variant.blocks);
    for (uint32_t block = 0; block < variant.blocks; ++block) blocks[block] = std::thread(work, block, 0, 1);
    for (std::thread& block : blocks) block.join();
  }

  static double time(const Variant& variant, const Work& work) {
    const Clock::time_point start = Clock::now();
    run(variant, work);
    return microsecondsSince(start);
  }
};

#if WEFT_COMPILES_KERNELS
__global__ void runWork(Work work) { work(blockIdx.x, threadIdx.x, blockDim.x); }

/// Large blocks need the bound to start at all. It makes registers spill, which the others should not pay for.
__global__ void __launch_bounds__(1024) runInLargeBlocks(Work work) { work(blockIdx.x, threadIdx.x, blockDim.x); }

class Gpu {
 public:
  static constexpr weft::Device kDevice{weft::DeviceType::GPU, 0};

  static void copy(uint64_t* to, const uint64_t* from, size_t words) { weft::gpuMemcpy(to, from, words); }

  void run(const Variant& variant, const Work& work) const {
    launch(variant, work);
    WEFT_CUDA_THROW(cudaStreamSynchronize(stream_));
  }

  /// Only for work that does not wait for the model, whose copies could queue up behind the second event.
  double time(const Variant& variant, const Work& work) const {
    WEFT_CUDA_THROW(cudaEventRecord(start_.get(), stream_));
    launch(variant, work);
    WEFT_CUDA_THROW(cudaEventRecord(end_.get(), stream_));
    WEFT_CUDA_THROW(cudaStreamSynchronize(stream_));
    float milliseconds = 0;
    WEFT_CUDA_THROW(cudaEventElapsedTime(&milliseconds, start_.get(), end_.get()));
    return 1e3 * milliseconds;
  }

 private:
  static std::shared_ptr<weft::detail::EventObject> makeEvent() {
    cudaEvent_t event = nullptr;
    WEFT_CUDA_THROW(cudaEventCreate(&event));
    return {event, cudaEventDestroy};
  }

  void launch(const Variant& variant, const Work& work) const {
    const auto kernel = variant.threads <= 256 ? runWork : runInLargeBlocks;
    kernel<<<variant.blocks, variant.threads, 0, stream_>>>(work);
    WEFT_CUDA_THROW(cudaGetLastError());
  }

  weft::CudaStreamWithFlags stream_{cudaStreamNonBlocking};
  std::shared_ptr<weft::detail::EventObject> start_ = makeEvent();
  std::shared_ptr<weft::detail::EventObject> end_ = makeEvent();
};
#endif

template <class Processor>
class Measurement {
 public:
  Measurement(const NicModel& model, const Variant& variant)
      : model_(model),
        variant_(variant),
        rig_(Processor::kDevice, NicRig::Mode::Device, 2 * variant.entries() * kWordBytes),
        pool_({rig_.connect()}, static_cast<int>(variant.contexts())),
        quiet_{pool_.deviceHandle(), pool_.localMemory(rig_.local), pool_.remoteMemory(0, rig_.remote), variant.sharing,
               0} {}

  /// Millions of entries a second, as a median.
  double rate() {
    constexpr size_t kMostRuns = 5;
    constexpr double kMicrosecondsToStartRuns = 1.5e6;
    timeAndCheck(1);  // Warms up.
    std::vector<double> times;
    const Clock::time_point start = Clock::now();
    while (times.empty() || (times.size() < kMostRuns && microsecondsSince(start) < kMicrosecondsToStartRuns)) {
      times.push_back(timeAndCheck(variant_.depth * variant_.laps));
    }
    std::sort(times.begin(), times.end());
    std::printf(
        "# %u blocks of %u on %u %s queues of %u, %lu in GPU memory: %lu entries in %.0f to %.0f us, %zu runs\n",
        variant_.blocks, variant_.threads, variant_.contexts(), variant_.connection.c_str(), variant_.depth,
        model_.counters().sendQueuesInGpuMemory, variant_.entries(), times.front(), times.back(), times.size());
    return static_cast<double>(variant_.entries()) / times[times.size() / 2];
  }

 private:
  double timeAndCheck(uint32_t entriesPerContext) {
    std::vector<uint64_t> sent(uint64_t{entriesPerContext} * variant_.contexts());
    std::iota(sent.begin(), sent.end(), ++runs_ << 40U);
    Processor::copy(static_cast<uint64_t*>(rig_.source.data()), sent.data(), sent.size());
    Work post = quiet_;
    post.entriesPerContext = entriesPerContext;

    const NicModelCounters before = model_.counters();
    const double microseconds = variant_.isBurst() ? timeBurst(post) : timeToCompletion(post);
    pool_.check();
    checkEntries(before, sent.size());
    checkInbox(sent);
    return microseconds;
  }

  double timeBurst(const Work& post) const {
    model_.pause(true);
    const double microseconds = processor_.time(variant_, post);
    model_.pause(false);
    processor_.run(variant_, quiet_);
    return microseconds;
  }

  double timeToCompletion(const Work& post) const {
    const Clock::time_point start = Clock::now();
    processor_.run(variant_, post);
    processor_.run(variant_, quiet_);
    return microsecondsSince(start);
  }

  void checkEntries(const NicModelCounters& before, uint64_t puts) const {
    const NicModelCounters after = model_.counters();
    const uint64_t writes = after.writes - before.writes;
    const uint64_t entries = after.directEntries - before.directEntries;
    // `quiet` adds a read to each queue.
    require(writes == puts && entries <= puts + variant_.contexts(), std::to_string(puts) + " puts became " +
                                                                         std::to_string(writes) + " writes in " +
                                                                         std::to_string(entries) + " entries");
  }

  void checkInbox(const std::vector<uint64_t>& sent) const {
    std::vector<uint64_t> inbox(2 * sent.size());
    Processor::copy(inbox.data(), static_cast<const uint64_t*>(rig_.inbox.data()), inbox.size());
    for (size_t entry = 0; entry < sent.size(); ++entry) {
      if (inbox[2 * entry] == sent[entry] && inbox[2 * entry + 1] == 0) continue;
      throw std::runtime_error("put " + std::to_string(entry) + " gave a wrong result");
    }
  }

  const NicModel& model_;
  const Variant& variant_;
  const Processor processor_{};
  NicRig rig_;
  const weft::NicContextPool pool_;
  const Work quiet_;
  uint64_t runs_ = 0;
};

template <class Processor>
void measure(const Words& settings) {
  constexpr bool kOnGpu = Processor::kDevice.type == weft::DeviceType::GPU;
  const NicModel model;
  std::puts(
      "# Millions of entries a second, posted to a model of a NIC. These are not network figures.\n"
      "# A burst just fills the queues while the model stands still, so it times posting alone.\n"
      "# A sustained rate runs until all is complete, so the model's own speed bounds it.");
  for (const Words& each : settings.empty() ? usualVariants(kOnGpu) : std::vector<Words>{settings}) {
    const Variant variant(kOnGpu, each);
    setenv("WEFT_IB_QUEUE_DEPTH", std::to_string(variant.depth).c_str(), 1);
    setenv("WEFT_IB_CONNECTION", variant.connection.c_str(), 1);
    setenv("WEFT_IB_SEND_QUEUE", variant.queue.c_str(), 1);
    report((variant.isBurst() ? "burst" : "sustained") + variant.name, Measurement<Processor>(model, variant).rate());
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::string device = argc >= 2 ? argv[1] : "";
  if (device == "cpu") return statusOf([&] { measure<Cpu>({argv + 2, argv + argc}); });
#if WEFT_COMPILES_KERNELS
  if (device == "gpu") return statusOf([&] { measure<Gpu>({argv + 2, argv + argc}); });
#endif
  std::fputs(
      "usage: bench_nic_posting cpu|gpu [KEY=VALUE...]; the GPU needs a build with CUDA\n"
      "keys: blocks, threads, sharing, depth, laps, connection (reliable or dynamic), queue (gpu or host)\n",
      stderr);
  return 2;
}
