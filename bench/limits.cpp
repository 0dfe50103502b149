// Measures what is not a collective's speed. Prints one figure a line, as "NAME VALUE".
//
// usage: bench_limits cpu|gpu
//   On the GPU, run it under MPS: tools/with-mps 60 bench_limits gpu

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <random>
#include <thread>
#include <weft/team.hpp>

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

weft::UniqueId randomId() {
  std::random_device random;
  weft::UniqueId id;
  for (uint8_t& byte : id) byte = static_cast<uint8_t>(random());
  return id;
}

void runRank(const weft::UniqueId& id, int rank, int count, const Body& body) {
  const auto bootstrap = std::make_shared<weft::TcpBootstrap>(rank, count);
  bootstrap->initialize(id);
  body(bootstrap);
}

/// False if a rank failed, other than by being killed.
bool runProcesses(int count, const Body& body) {
  const weft::UniqueId id = randomId();
  for (int rank = 0; rank < count; ++rank) {
    if (fork() != 0) continue;
    runRank(id, rank, count, body);
    std::exit(0);
  }
  bool well = true;
  for (int state = 0; wait(&state) > 0;) well = well && (state == 0 || state == SIGKILL);
  return well;
}

void finish([[maybe_unused]] const weft::Team& team) {
#ifdef WEFT_HAS_CUDA
  if (team.device().type == weft::DeviceType::GPU) cudaStreamSynchronize(nullptr);
#endif
  team.check();
}

bool measureTimeToError(weft::Device device) {
  void* shared = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  auto* killedAt = new (shared) std::atomic<Clock::time_point>;
  return runProcesses(4, [&](const auto& bootstrap) {
    weft::Team team(bootstrap, {device});
    const weft::TeamBuffer buffer = team.allocate(1024);
    if (team.rank() == 1) {
      std::this_thread::sleep_for(500ms);
      killedAt->store(Clock::now());
      kill(getpid(), SIGKILL);
    }
    try {
      team.allReduce(buffer.data(), buffer.data(), 256, weft::DataType::Float32);
      finish(team);
    } catch (const weft::Error& error) {
      if (std::string(error.what()).find("rank 1") == std::string::npos) throw;
      return report("kill_to_error_ms", millisecondsSince(killedAt->load()));
    }
    std::abort();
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
        const auto descriptors = std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
        report("bootstrap_1024_sockets_per_rank", static_cast<double>(descriptors) / kRanks);
      }
      bootstrap->barrier();
    };
    std::vector<std::jthread> threads(kRanks);
    for (int rank = 0; rank < kRanks; ++rank) threads[rank] = std::jthread(runRank, id, rank, kRanks, body);
  });
}

#ifdef WEFT_HAS_CUDA
/// All that the GPU loses to four ranks' teams and a call of 1 GiB each, kernels' code included.
bool measureGpuMemory() {
  static constexpr int kRanks = 4;
  static constexpr size_t kBytes = size_t{1} << 30;
  return runProcesses(kRanks, [](const auto& bootstrap) {
    const auto freeMebibytes = [&] {
      size_t available = 0;
      size_t total = 0;
      bootstrap->barrier();
      cudaMemGetInfo(&available, &total);
      bootstrap->barrier();
      return static_cast<double>(available) / (1 << 20);
    };
    void* data = nullptr;
    if (cudaMalloc(&data, kBytes) != cudaSuccess) std::abort();
    const double before = freeMebibytes();
    weft::Team team(bootstrap);
    for (const size_t count : {size_t{256}, kBytes / 4}) team.allReduce(data, data, count, weft::DataType::Float32);
    finish(team);
    const double used = before - freeMebibytes();
    if (team.rank() == 0) report("gpu_mib_per_rank", used / kRanks);
  });
}
#endif

}  // namespace

int main(int argc, char** argv) {
  const std::string device = argc == 2 ? argv[1] : "";
  setenv("WEFT_LOG_LEVEL", "none", 0);
  if (device == "cpu") return measureTimeToError(weft::DeviceType::CPU) && measureLargeBootstrap() ? 0 : 1;
#ifdef WEFT_HAS_CUDA
  if (device == "gpu") return measureGpuMemory() && measureTimeToError({weft::DeviceType::GPU, 0}) ? 0 : 1;
#endif
  std::fprintf(stderr, "usage: bench_limits cpu|gpu; the GPU needs a build with CUDA\n");
  return 2;
}
