#pragma once

#include <weft/device/team/team_view.hpp>

#include "base/per_process.hpp"
#include "fault/fault_domain.hpp"

namespace weft::detail {

/// The host's side of `TeamOptions::holdsStreamOnFault`. It ends the process if a kernel has held its stream for
/// `limit`, because a program that never asks for the fault would else hang. An exiting process releases all holds.
class StreamHold {
 public:
  StreamHold(Device device, std::shared_ptr<FaultDomain> domain, Duration limit = std::chrono::minutes(1));
  ~StreamHold();
  StreamHold(const StreamHold&) = delete;
  StreamHold& operator=(const StreamHold&) = delete;

  const std::shared_ptr<HoldFlags>& flags() const { return flags_; }
  bool isHolding() const;
  /// Permanent. Any thread may call it.
  void release();
  /// CUDA's own shutdown may wait for the kernels.
  static void atExit(const std::set<StreamHold*>& all) { std::ranges::for_each(all, &StreamHold::release); }

 private:
  void monitor();

  const std::shared_ptr<HoldFlags> flags_;
  const std::shared_ptr<FaultDomain> domain_;
  const Duration limit_;
  const std::shared_ptr<EventLoop> loop_ = EventLoop::shared();
  const ExitListEntry<StreamHold> exitListEntry_{this};

  // Only on the service thread.
  EventLoop::TimerId monitoring_;
  Duration held_{};  ///< Counted in polls, so that the time for which the process was stopped is left out.
};

}  // namespace weft::detail
