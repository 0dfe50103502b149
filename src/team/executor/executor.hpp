#pragma once

#include <memory>
#include <weft/buffer.hpp>

#include "fault/fault_domain.hpp"
#include "platform/gpu.hpp"
#include "team/setup/team_info.hpp"

namespace weft::detail {

/// The queues that a launch is ordered in, of which it counts in the first. All calls are in `kTeamQueue`, except that
/// independent messages have a queue for each peer and direction.
using QueueList = std::span<const int>;
inline constexpr int kTeamQueue = 0;

/// What differs between a team on a GPU and one on the CPU, whose kernels are over when their launch returns.
class Executor {
 public:
  virtual ~Executor() = default;

  /// Throws unless the range is memory that this device can use in `stream`. `role` names it in the error.
  virtual void checkBuffer(const void* pointer, uint64_t bytes, const char* role, Stream stream) const = 0;
  /// Throws if `launch` would refuse it.
  virtual void checkStream(Stream /*stream*/) const {}
  virtual uint64_t captureOf(Stream /*stream*/) const { return 0; }
  // These three are only for a GPU.
  virtual void load(GpuKernel /*kernel*/) {}
  virtual void launch(GpuKernel /*kernel*/, Grid /*grid*/, Stream /*stream*/, QueueList /*queues*/,
                      KernelCall& /*call*/, const void* /*body*/) {}
  /// A barrier of the island that has no stream and no kernel. It tells a collective of the host's apart from those
  /// that peers may be making instead.
  virtual void hostBarrier(uint64_t /*signature*/) {}
  /// Puts what `later` gets from now on after what `earlier` has got.
  virtual void order(Stream /*earlier*/, Stream /*later*/) {}
  /// Whether all that has been launched is over. Any thread may ask.
  virtual bool isIdle() { return true; }
  /// Waits until the calls that the host has started are over. False if time ran out first.
  virtual bool finishLaunches() noexcept { return true; }
  /// The same, for memory that they may touch. If a fault holds their stream, it returns at once and keeps the memory.
  virtual bool dropAfterLaunches(const std::shared_ptr<const void>& /*memory*/) noexcept { return true; }
  virtual bool isHolding() const { return false; }
  /// From now on no failed call holds its stream. Any thread may call it.
  virtual void releaseStreams() {}
  /// While it is suspended, the scratch has no memory. It must be idle.
  virtual void setSuspended(bool /*isSuspended*/) {}
  /// Memory that a call touches even when all that it does is to poison.
  virtual void keepPastEnd(const Buffer& memory) = 0;
  /// The same for pinned host memory, which a suspension leaves alone.
  virtual void keepPinnedPastEnd(const std::shared_ptr<const void>& /*memory*/) {}
  /// All that and the kernels' counters, for a team that ends while a kernel is overdue.
  virtual std::shared_ptr<const void> keptMemory() const { return nullptr; }
  /// What `keepPastEnd` was given, if that can be freed while the team is suspended.
  virtual std::vector<Buffer> suspendable() const { return {}; }
  /// From now on a replayed call only poisons its output. Any thread may call it.
  virtual void stopReplays() {}
  /// Stops them once they pause, and waits for the last that runs in full. False if time ran out first.
  virtual bool finishReplays() noexcept { return true; }
};

std::unique_ptr<Executor> makeGpuExecutor(const TeamView& view, const TeamInfo& teamInfo, FaultDomain& domain);

class CpuExecutor final : public Executor {
 public:
  void checkBuffer(const void* pointer, uint64_t /*bytes*/, const char* role, Stream /*stream*/) const override {
    if (gpu_ != nullptr && gpu_->describe(pointer).kind == MemoryKind::Gpu) {
      throwInvalid("{} is a GPU pointer, but this team is on the CPU", role);
    }
  }
  void keepPastEnd(const Buffer& memory) override { kept_.push_back(memory); }

 private:
  Gpu* const gpu_ = findStartedGpu();
  std::vector<Buffer> kept_;
};

}  // namespace weft::detail
