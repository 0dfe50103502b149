#pragma once

#include <memory>

#include "collective/census.hpp"
#include "collective/protocol/team_view.hpp"
#include "transport/fault_domain.hpp"

namespace weft::detail {

/// Runs a team's calls on its device.
class Executor {
 public:
  struct Request {
    Plan plan;
    DataType type;
    Call call;
    Placement placement;  ///< Set only for the bulk algorithm.
    Stream stream;
  };

  virtual ~Executor() = default;

  /// Throws unless the range is memory that this device can use. `role` names it in the error.
  virtual void checkBuffer(const void* pointer, uint64_t bytes, const char* role) const = 0;
  virtual void run(Request& request) = 0;
  /// An empty call that has no stream, and returns once every rank has made it. It tells a collective of the host's
  /// apart from those that peers may be making instead.
  virtual void meet(Request& request) { run(request); }
  /// These wait until the calls that the host has started are over, and until no graph is replaying any. They return
  /// false if time ran out first.
  virtual bool finishLaunches() noexcept { return true; }
  virtual bool finishReplays() noexcept { return true; }
};

std::unique_ptr<Executor> makeCpuExecutor(const TeamView& view, const Census& census, FaultDomain& domain);
std::unique_ptr<Executor> makeGpuExecutor(const TeamView& view, const Census& census, FaultDomain& domain);

}  // namespace weft::detail
