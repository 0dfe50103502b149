#pragma once

#include <memory>
#include <vector>

#include "frontends/nccl/staging.hpp"

namespace weft::nccl {

/// Moves a communicator's calls of one group to a single stream. As in NCCL, they begin after the earlier work of all
/// their streams, and once this is dropped all of those wait for their end.
class JoinedStreams {
 public:
  /// `anyThread` lets another thread start the calls.
  JoinedStreams(const Device& device, std::span<Call> calls, bool anyThread);
  ~JoinedStreams();
  JoinedStreams(const JoinedStreams&) = delete;
  JoinedStreams& operator=(const JoinedStreams&) = delete;

  /// Throws if only some of the streams are being captured.
  static void check(const Device& device, std::span<const Call> calls);

 private:
  int device_;
  Stream chosen_;
  std::shared_ptr<detail::StreamObject> own_;  ///< Null unless it is the chosen one.
  std::vector<Stream> others_;
};

}  // namespace weft::nccl
