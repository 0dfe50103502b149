#pragma once

#include <weft/memory_channel.hpp>

#include "collective/census.hpp"
#include "collective/window_index.hpp"

namespace weft::detail {

/// A team's links, channels and windows, and the way from a call to its executor.
class TeamState {
 public:
  explicit TeamState(const Census& census);
  ~TeamState();
  TeamState(const TeamState&) = delete;
  TeamState& operator=(const TeamState&) = delete;

  const Census& census() const { return census_; }
  const TeamView& view() const { return view_; }
  void check() const { domain_->check(); }

  void allReduce(const void* in, void* out, size_t count, DataType type, ReduceOp op, Stream stream);
  TeamBuffer allocate(size_t bytes);
  TeamBuffer registerBuffer(void* pointer, size_t bytes);

 private:
  void connect();
  void checkArguments(const void* in, void* out, size_t count, DataType type, ReduceOp op) const;
  Executor::Request describe(const void* in, void* out, uint64_t bytes, uint64_t signature, DataType type,
                             ReduceOp op) const;
  void place(const Call& call, Placement& placement) const;
  RegisteredMemory allocateRegistered(size_t bytes);
  TeamBuffer openWindow(size_t bytes, bool allocated, const std::function<RegisteredMemory()>& prepare);

  const Census census_;
  std::shared_ptr<FaultDomain> domain_;
  std::shared_ptr<Bootstrap> bootstrap_;
  Communicator communicator_;
  /// One to each rank, this one included. Their semaphores are not used; see `TeamView::channel`.
  std::vector<MemoryChannel> channels_;
  TeamView view_{};
  std::shared_ptr<Executor> executor_;
  WindowIndex windows_;
  uint64_t rejectedCalls_ = 0;
};

}  // namespace weft::detail
