#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <weft/team.hpp>

#include "cli/bench/options.hpp"

namespace weft::cli {

/// The ranks of a benchmark, apart from what they measure.
class Ranks {
 public:
  explicit Ranks(const std::shared_ptr<Bootstrap>& bootstrap) : team_(bootstrap, {DeviceType::CPU}) {}
  Ranks() : team_(Team::fromEnvironment({DeviceType::CPU})) {}

  int rank() const { return team_.rank(); }
  int size() const { return team_.size(); }
  /// Also a barrier, which the ranks leave within a microsecond of each other.
  double largest(double value) {
    team_.allReduce(&value, &value, 1, DataType::Float64, ReduceOp::Max);
    return value;
  }
  /// A bootstrap of the same ranks.
  std::shared_ptr<TcpBootstrap> meet();
  /// Gives every rank the bytes of rank 0.
  void share(void* data, size_t bytes);
  /// The microseconds that the slowest rank takes over `work`, which all begin together.
  double time(const std::function<void()>& work);

 private:
  Team team_;
};

enum class Contender { Weft, Peer };

/// Microseconds for one call.
struct Timing {
  double call;
  std::optional<double> withoutGraph;
};

struct HostCost {
  double call;
  double emptyLaunch;
};

/// One rank's buffers, and the two libraries that reduce them.
class Rig {
 public:
  virtual ~Rig() = default;

  virtual std::string hardware() const = 0;
  /// With its version; empty if there is none.
  virtual std::string peerName() const = 0;
  /// Throws if a result is wrong.
  virtual Timing measure(Contender contender, uint64_t bytes) = 0;
  /// What the host pays to start a call of 1 KiB, where calls are asynchronous.
  virtual std::optional<HostCost> measureHostCost() { return std::nullopt; }
};

/// Makes the team to measure, on a device.
using TeamMaker = std::function<Team(Device)>;

std::unique_ptr<Rig> makeCpuRig(const BenchOptions& options, Ranks& ranks, const TeamMaker& makeTeam);
std::unique_ptr<Rig> makeGpuRig(const BenchOptions& options, Ranks& ranks, const TeamMaker& makeTeam);
/// 0 where this host or this build has none.
int countGpus();
inline constexpr const char* kNoGpu = "there is no GPU, or this Weft was built without one; try --device cpu";

std::string describeCpu();
/// Those that `ranks` ranks use.
std::string describeGpus(int ranks);
/// Under which ranks meet on this host, with no TCP port.
UniqueId randomId();

/// Inputs repeat with this period. They are small whole numbers, so that every order of summing gives the exact result.
inline constexpr uint32_t kPatternPeriod = 61;

[[noreturn]] void throwWrongResult(const std::string& library, int rank, uint64_t bytes, uint64_t wrongElements);
double median(std::vector<double> values);

}  // namespace weft::cli
