// How set-up grows: makes, uses and drops the usual number of each kind of thing, and then ten times as many. Each run
// is a process of its own, with ranks on the CPU. The time and the memory are rank 0's process's, the least of three.
//
// usage: bench_growth [WORD]
//   With a word, only the rows that have it in their names.

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <thread>
#include <weft/buffer.hpp>
#include <weft/memory_channel.hpp>
#include <weft/port_channel.hpp>
#include <weft/team.hpp>

#include "meeting.hpp"

namespace {

using namespace weft;
using Clock = std::chrono::steady_clock;
using Ranks = std::shared_ptr<Bootstrap>;

constexpr Transport kTransport = Transport::SharedMemory;

void require(bool holds) {
  if (!holds) throw std::runtime_error("a result is wrong");
}

void runThreads(int count, void (*body)(const Ranks&)) {
  const UniqueId id = randomId();
  std::vector<std::jthread> threads(count);
  for (int rank = 0; rank < count; ++rank) threads[rank] = std::jthread([=] { body(meet(id, rank, count)); });
}

void bootstrapRanks(const Ranks& /*alone*/, int count) {
  runThreads(count, [](const Ranks& ranks) {
    std::vector<int> all(ranks->getNranks(), ranks->getRank());
    ranks->allGather(all.data(), sizeof(int));
    for (int rank = 0; rank < ranks->getNranks(); ++rank) require(all[rank] == rank);
  });
}

void teamRanks(const Ranks& /*alone*/, int count) {
  runThreads(count, [](const Ranks& ranks) {
    Team team(ranks, {DeviceType::CPU});
    int sum = 1;
    team.allReduce(&sum, &sum, 1, DataType::Int32);
    require(sum == team.size());
    ranks->barrier();
  });
}

/// Two ranks, each with two words that the other can write.
struct Pair {
  explicit Pair(const Ranks& ranks) : communicator(ranks), peer(1 - ranks->getRank()) {}

  Connection connect() { return communicator.connect({kTransport, DeviceType::CPU}, peer).get(); }
  RegisteredMemory expose(const Buffer& buffer) {
    return communicator.registerMemory(buffer.data(), buffer.size(), kTransport);
  }
  RegisteredMemory swap(const RegisteredMemory& own) {
    communicator.sendMemory(own, peer);
    return communicator.recvMemory(peer).get();
  }

  Communicator communicator;
  int peer;
  Buffer words{DeviceType::CPU, 2 * sizeof(uint64_t)};
  RegisteredMemory local = expose(words);
  RegisteredMemory remote = swap(local);
};

void memories(const Ranks& ranks, int count) {
  Pair pair(ranks);
  std::vector<RegisteredMemory> held;
  for (int index = 0; index < count; ++index) {
    const Buffer buffer(DeviceType::CPU, sizeof index);
    *static_cast<int*>(buffer.data()) = index;
    held.push_back(pair.expose(buffer));
    held.push_back(pair.swap(held.back()));
    require(held.back().data() != nullptr && *static_cast<int*>(held.back().data()) == index);
  }
  ranks->barrier();
}

void teamBuffers(const Ranks& ranks, int count) {
  Team team(ranks, {DeviceType::CPU});
  std::vector<TeamBuffer> held;
  for (int index = 0; index < count; ++index) {
    auto* sum = static_cast<int*>(held.emplace_back(team.allocate(sizeof index)).data());
    *sum = index;
    team.allReduce(sum, sum, 1, DataType::Int32);
    require(*sum == 2 * index);
  }
  ranks->barrier();
}

void memoryChannels(const Ranks& ranks, int count) {
  Pair pair(ranks);
  const Connection connection = pair.connect();
  std::vector<MemoryChannel> held;
  for (int index = 0; index < count; ++index) {
    const Semaphore semaphore = pair.communicator.buildSemaphore(connection, pair.peer).get();
    held.emplace_back(semaphore, pair.remote, pair.local).deviceHandle().signal();
  }
  for (const MemoryChannel& channel : held) require(channel.deviceHandle().wait());
  ranks->barrier();
}

/// Each has a connection and a registration of its own.
void portChannels(const Ranks& ranks, int count) {
  Pair pair(ranks);
  ProxyService proxy;
  const MemoryId remote = proxy.addMemory(pair.remote);
  std::vector<PortChannel> held;
  for (int index = 0; index < count; ++index) {
    const SemaphoreId semaphore = proxy.buildAndAddSemaphore(pair.communicator, pair.connect());
    held.push_back(proxy.portChannel(semaphore, remote, proxy.addMemory(pair.expose(pair.words))));
  }
  proxy.startProxy();
  for (const PortChannel& channel : held) channel.deviceHandle().signal();
  for (const PortChannel& channel : held) require(channel.deviceHandle().wait());
  ranks->barrier();
}

void connections(const Ranks& ranks, int count) {
  Pair pair(ranks);
  std::vector<Connection> held;
  for (int index = 0; index < count; ++index) {
    Connection& connection = held.emplace_back(pair.connect());
    connection.write(pair.remote, sizeof(uint64_t), pair.local, sizeof(uint64_t), 1);
    require(connection.fetchAdd(pair.remote, 0, 1).get() == static_cast<uint64_t>(index));
  }
  ranks->barrier();
}

struct Case {
  const char* name;
  int usual;
  int processes;
  void (*run)(const Ranks&, int count);
};

struct Cost {
  double milliseconds;
  double mebibytes;
};

double peakMebibytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

Cost measureRank(const Case& chosen, const Ranks& ranks, int count) {
  chosen.run(ranks, 1);  // So that loading code and starting threads count for neither number.
  const double before = peakMebibytes();
  const Clock::time_point start = Clock::now();
  chosen.run(ranks, count);
  return {std::chrono::duration<double, std::milli>(Clock::now() - start).count(), peakMebibytes() - before};
}

Cost measure(const Case& chosen, int count) {
  static auto* const kReported =
      static_cast<Cost*>(mmap(nullptr, sizeof(Cost), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  Cost least{1e30, 1e30};
  for (int run = 0; run < 3; ++run) {
    const UniqueId id = randomId();
    for (int rank = 0; rank < chosen.processes; ++rank) {
      if (fork() != 0) continue;
      const Cost cost = measureRank(chosen, meet(id, rank, chosen.processes), count);
      if (rank == 0) *kReported = cost;
      std::exit(0);
    }
    bool well = true;
    for (int state = 0; wait(&state) > 0;) well = well && state == 0;
    if (!well) std::exit(1);
    least = {std::min(least.milliseconds, kReported->milliseconds), std::min(least.mebibytes, kReported->mebibytes)};
  }
  return least;
}

}  // namespace

int main(int argc, char** argv) {
  setenv("WEFT_SOCKET_IFNAME", "=lo", 1);
  setenv("WEFT_TIMEOUT", "60", 1);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  std::printf("%-16s %6s %9s %8s %9s %8s %10s %12s\n", "", "usual", "ms", "MiB", "10x: ms", "MiB", "time ratio",
              "memory ratio");
  for (const Case& chosen : {Case{"bootstrap ranks", 100, 1, bootstrapRanks}, Case{"team ranks", 8, 1, teamRanks},
                             Case{"memories", 1000, 2, memories}, Case{"team buffers", 1000, 2, teamBuffers},
                             Case{"connections", 500, 2, connections}, Case{"memory channels", 1000, 2, memoryChannels},
                             Case{"port channels", 500, 2, portChannels}}) {
    if (argc > 1 && std::string_view(chosen.name).find(argv[1]) == std::string_view::npos) continue;
    const Cost usual = measure(chosen, chosen.usual);
    const Cost tenfold = measure(chosen, 10 * chosen.usual);
    std::printf("%-16s %6d %9.1f %8.1f %9.1f %8.1f %10.1f %12.1f\n", chosen.name, chosen.usual, usual.milliseconds,
                usual.mebibytes, tenfold.milliseconds, tenfold.mebibytes, tenfold.milliseconds / usual.milliseconds,
                tenfold.mebibytes / usual.mebibytes);
  }
}
