// Measures what is not a collective's speed. Prints one figure a line, as "NAME VALUE".
//
// usage: bench_limits cpu|gpu [endurance]
//   `endurance` gives what a process gains over ten million calls, and over 1,002 teams: made, split off and shrunk.
//   On the GPU, run it under MPS: tools/with-mps 60 bench_limits gpu

#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <thread>
#include <weft/buffer.hpp>
#include <weft/team.hpp>

#include "meeting.hpp"

#ifdef WEFT_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Body = std::function<void(const std::shared_ptr<weft::Bootstrap>&)>;

void report(const char* name, double value) { std::printf("%s %.2f\n", name, value); }

double millisecondsSince(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// False if a rank failed.
bool runProcesses(int count, const Body& body) {
  const weft::UniqueId id = randomId();
  for (int rank = 0; rank < count; ++rank) {
    if (fork() != 0) continue;
    body(meet(id, rank, count));
    std::exit(0);
  }
  bool well = true;
  for (int state = 0; wait(&state) > 0;) well = well && state == 0;
  return well;
}

void copyWord(int* to, const int* from, bool onGpu) {
  if (!onGpu) *to = *from;
#ifdef WEFT_HAS_CUDA
  if (onGpu) cudaMemcpy(to, from, sizeof(int), cudaMemcpyDefault);
#endif
}

double countInProc(const char* folder) {
  return static_cast<double>(std::distance(std::filesystem::directory_iterator(folder), {}));
}

double freeGpuMebibytes(weft::Bootstrap& bootstrap) {
  size_t available = 0;
  bootstrap.barrier();
#ifdef WEFT_HAS_CUDA
  size_t total = 0;
  cudaMemGetInfo(&available, &total);
#endif
  bootstrap.barrier();
  return static_cast<double>(available) / (1 << 20);
}

/// What a process gains over `rounds`, after a twentieth as many to warm up.
void reportGains(const std::string& name, weft::Bootstrap& bootstrap, bool onGpu, int rounds,
                 const std::function<void(int)>& round) {
  const auto measureAfter = [&](int count) {
    for (int index = 0; index < count; ++index) round(index);
    bootstrap.barrier();
    std::this_thread::sleep_for(200ms);  // Links close in the background.
    // The resident total would rise while the calls first touch the team's scratch, whose size is fixed.
    double mapped = 0;
    double resident = 0;
    double shared = 0;
    std::ifstream("/proc/self/statm") >> mapped >> resident >> shared;
    const double page = getpagesize() / static_cast<double>(1 << 20);
    return std::map<std::string, double>{{"_mapped_mib", mapped * page},
                                         {"_private_mib", (resident - shared) * page},
                                         {"_descriptors", countInProc("/proc/self/fd")},
                                         {"_threads", countInProc("/proc/self/task")},
                                         {"_gpu_mib", onGpu ? -freeGpuMebibytes(bootstrap) : 0}};
  };
  const auto before = measureAfter(rounds / 20);
  for (const auto& [what, after] : measureAfter(rounds)) report((name + what).c_str(), after - before.at(what));
}

bool measureEndurance(weft::Device device) {
  return runProcesses(2, [&](const auto& bootstrap) {
    const bool onGpu = device.type == weft::DeviceType::GPU;
    const weft::Buffer buffer(device, 2 * sizeof(int));
    int* words = static_cast<int*>(buffer.data());
    const auto sum = [&](weft::Team& team, int calls, int value) {
      copyWord(words, &value, onGpu);
      while (calls-- > 0) team.allReduce(words, words + 1, 1, weft::DataType::Int32);
      int result = 0;
      copyWord(&result, words + 1, onGpu);
      if (result != 2 * value) throw std::runtime_error("a sum is wrong");
    };
    weft::Team first(bootstrap, {device});
    reportGains("calls", *bootstrap, onGpu, 1000, [&](int round) { sum(first, 10'000, round); });
    reportGains("teams", *bootstrap, onGpu, 334, [&](int round) {
      weft::Team made(bootstrap, {device});
      weft::Team split = made.split(0, 0);
      weft::Team shrunk = split.shrink();
      for (weft::Team* team : {&made, &split, &shrunk}) sum(*team, 1, round);
    });
  });
}

bool measureLargeBootstrap() {
  static constexpr int kRanks = 1024;
  return runProcesses(1, [](const auto&) {
    const weft::UniqueId id = randomId();
    const Clock::time_point start = Clock::now();
    const Body body = [&](const auto& bootstrap) {
      bootstrap->barrier();
      if (bootstrap->getRank() == 0) {
        report("bootstrap_1024_ms", millisecondsSince(start));
        report("bootstrap_1024_sockets_per_rank", countInProc("/proc/self/fd") / kRanks);
      }
      bootstrap->barrier();
    };
    std::vector<std::jthread> threads(kRanks);
    for (int rank = 0; rank < kRanks; ++rank) threads[rank] = std::jthread([&, rank] { body(meet(id, rank, kRanks)); });
  });
}

#ifdef WEFT_HAS_CUDA
/// All that the GPU loses to four ranks' teams and a call of 1 GiB each, kernels' code included.
bool measureGpuMemory() {
  static constexpr int kRanks = 4;
  static constexpr size_t kBytes = size_t{1} << 30;
  return runProcesses(kRanks, [](const auto& bootstrap) {
    void* data = nullptr;
    if (cudaMalloc(&data, kBytes) != cudaSuccess) std::abort();
    const double before = freeGpuMebibytes(*bootstrap);
    weft::Team team(bootstrap);
    for (const size_t count : {size_t{256}, kBytes / 4}) team.allReduce(data, data, count, weft::DataType::Float32);
    cudaStreamSynchronize(nullptr);
    team.check();
    const double used = before - freeGpuMebibytes(*bootstrap);
    team.suspend();
    const double suspended = before - freeGpuMebibytes(*bootstrap);
    weft::Team second(bootstrap);
    second.suspend();
    const double both = before - freeGpuMebibytes(*bootstrap);
    if (team.rank() != 0) return;
    report("gpu_mib_per_rank", used / kRanks);
    report("gpu_mib_suspended_first", suspended / kRanks);
    report("gpu_mib_suspended_further", (both - suspended) / kRanks);
  });
}
#endif

}  // namespace

int main(int argc, char** argv) {
  const std::string device = argc > 1 ? argv[1] : "";
  const bool endures = argc == 3 && std::string_view(argv[2]) == "endurance";
  if (device == "cpu" && argc == 2) return measureLargeBootstrap() ? 0 : 1;
  if (device == "cpu" && endures) return measureEndurance(weft::DeviceType::CPU) ? 0 : 1;
#ifdef WEFT_HAS_CUDA
  if (device == "gpu" && argc == 2) return measureGpuMemory() ? 0 : 1;
  if (device == "gpu" && endures) return measureEndurance({weft::DeviceType::GPU, 0}) ? 0 : 1;
#endif
  std::fprintf(stderr, "usage: bench_limits cpu|gpu [endurance]; the GPU needs a build with CUDA\n");
  return 2;
}
