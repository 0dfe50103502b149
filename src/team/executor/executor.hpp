#pragma once

#include <memory>
#include <weft/buffer.hpp>

#include "algorithms/device/work.hpp"
#include "fault/fault_domain.hpp"
#include "team/setup/team_info.hpp"

namespace weft::detail {

/// Runs a team's steps on its device.
class Executor {
 public:
  /// An all-reduce, unless it points to other work.
  struct Request {
    Plan plan;
    DataType type;
    Call call;
    Stream stream;
    const Exchange* exchange = nullptr;
    const TransferTable* table = nullptr;
    const Rows* rows = nullptr;
    // These three are only for a GPU.
    const Transfers* transfers = nullptr;
    const BriefTransfers* briefTransfers = nullptr;
    const Upload* upload = nullptr;

    bool combines = false;  ///< Some of the transfers do.
    Placement placement;    ///< Set only for the bulk algorithm.
  };

  virtual ~Executor() = default;

  /// Throws unless the range is memory that this device can use in `stream`. `role` names it in the error.
  virtual void checkBuffer(const void* pointer, uint64_t bytes, const char* role, Stream stream) const = 0;
  /// Throws if `run` would refuse it.
  virtual void checkStream(Stream /*stream*/) const {}
  /// False if it is over already, and has met a fault.
  virtual bool run(Request& request) = 0;
  /// An empty call that has no stream, and returns once every rank has made it. It tells a collective of the host's
  /// apart from those that peers may be making instead.
  virtual void meet(Request& request) = 0;
  /// Puts what `later` gets from now on after what `earlier` has got.
  virtual void order(Stream /*earlier*/, Stream /*later*/) {}
  /// Whether all that `run` has left running is over. Any thread may ask.
  virtual bool isIdle() { return true; }
  /// Waits until the calls that the host has started are over. False if time ran out first.
  virtual bool finishLaunches() noexcept { return true; }
  /// The same, for memory that they may touch. If a fault holds their stream, it returns at once and keeps the memory.
  virtual bool dropAfterLaunches(const std::shared_ptr<const void>& /*memory*/) noexcept { return true; }
  /// From now on no failed call holds its stream. Any thread may call it.
  virtual void releaseStreams() {}
  /// While it is suspended, the scratch has no memory. It must be idle.
  virtual void setSuspended(bool /*isSuspended*/) {}
  /// Memory that a call touches even when all that it does is to poison.
  virtual void keepPastEnd(const Buffer& /*memory*/) {}
  /// What it was given that way, if that can be freed while the team is suspended.
  virtual std::vector<Buffer> suspendable() const { return {}; }
  /// From now on a replayed call only poisons its output. Any thread may call it.
  virtual void stopReplays() {}
  /// Stops them once they pause, and waits for the last that runs in full. False if time ran out first.
  virtual bool finishReplays() noexcept { return true; }
};

class PeerReader;
class NetworkProxy;

/// `networkProxy` is null in a team of one island.
std::unique_ptr<Executor> makeCpuExecutor(const TeamView& view, const TeamInfo& teamInfo, FaultDomain& domain,
                                          NetworkProxy* networkProxy, std::unique_ptr<PeerReader> reader);
std::unique_ptr<Executor> makeGpuExecutor(const TeamView& view, const TeamInfo& teamInfo, FaultDomain& domain,
                                          bool hasNetworkProxy);

}  // namespace weft::detail
