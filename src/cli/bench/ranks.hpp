#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>
#include <weft/team.hpp>

#include "cli/bench/options.hpp"

namespace weft::cli {

/// The number in an environment variable, or 0.
int countIn(const char* variable);
/// Containers and pretended hosts on one machine have the same.
std::string machineId();
/// The number of ranks of which a launcher has made this process one, or 1.
int countLaunchedRanks();
/// Which of those it is.
int launchedRank();
/// For ranks that this process starts, which are all on its host. The user's choice of an interface stands.
void keepToLoopback();

/// The ranks of a benchmark, apart from what they measure. All of them make each call.
class Ranks {
 public:
  explicit Ranks(const std::shared_ptr<Bootstrap>& bootstrap) : team_(bootstrap, {DeviceType::CPU}) {}
  Ranks() : team_(Team::fromEnvironment({DeviceType::CPU})) {}

  int rank() const { return team_.rank(); }
  int size() const { return team_.size(); }
  /// Also a barrier, which ranks on one host leave within a microsecond of each other.
  double largest(double value) {
    team_.allReduce(&value, &value, 1, DataType::Float64, ReduceOp::Max);
    return value;
  }
  /// A bootstrap of the same ranks.
  std::shared_ptr<TcpBootstrap> makeBootstrap();
  /// Gives every rank the bytes of rank 0.
  void share(void* data, size_t bytes) { team_.broadcast(data, data, bytes, DataType::UInt8, 0); }
  /// By rank.
  std::vector<std::string> gather(std::string own);
  /// The microseconds that the slowest rank takes over `work`, which all begin together.
  double time(const std::function<void()>& work);
  /// Those that map each other's memory with this one: as a rule, those of its host.
  Ranks island();

 private:
  explicit Ranks(Team team) : team_(std::move(team)) {}

  Team team_;
};

/// Where a rank runs, and with whom.
struct Placement {
  /// Ranks take the GPUs of their machine in turn.
  Placement(Ranks& ranks, bool onGpu, bool asThreads = false);

  Device device{DeviceType::CPU};
  std::string hardware;  ///< Of all ranks.
  int hosts;             ///< As Weft counts them, pretended ones too.
  int sharers = 1;       ///< The ranks on this rank's GPU.
  std::string sharing;   ///< "mps", "threads" or "time slices" if any ranks share a GPU, else empty.
};

/// Lines that name the data and the hardware, and say what the ranks share.
std::vector<std::string> describeSetting(const BenchOptions& options, const Placement& placement);
void warnIfTraced(const Ranks& ranks);
[[noreturn]] void throwWrongResult(const std::string& library, int rank, uint64_t bytes, uint64_t wrongElements);
double median(std::vector<double> values);

/// What a command that times collectives does, once its options are settled.
struct RankProgram {
  /// In each process, before the ranks start or connect. What it throws is a usage error.
  std::function<void(const BenchOptions&, bool isRank)> prepare;
  std::function<void(const BenchOptions&, Ranks&)> runRank;
};

/// Starts the ranks with the command's own `arguments`, or is one of them. Returns the command's status.
int runOnRanks(BenchOptions options, const std::vector<std::string>& arguments, const RankProgram& program);

/// Collective, within `runRank`. If `check` throws on any rank, all refuse to go on, for that reason.
void requireOfAll(Ranks& ranks, const std::function<void()>& check);

}  // namespace weft::cli
