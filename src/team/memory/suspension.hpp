#pragma once

#include <weft/buffer.hpp>
#include <weft/core.hpp>

#include "platform/share.hpp"

namespace weft::detail {

/// A team's GPU memory while the team is suspended. All addresses stay reserved, because captured kernels hold them.
/// The content waits in host memory: it has the call counters, and messages that have yet to be received.
class Suspension {
 public:
  /// No kernel of any rank may be using the buffers. `peers` are the other ranks', as this one maps them.
  Suspension(const std::vector<Buffer>& own, std::vector<RegisteredMemory> peers, Device device);

  /// Each of these may be called again after a failure.
  void free();
  void restoreOwn();
  /// Once all ranks have restored their own.
  void remapPeers();

 private:
  struct Saved {
    std::shared_ptr<const Share> share;
    std::vector<char> content;
  };

  const Device device_;
  std::vector<Saved> own_;
  const std::vector<RegisteredMemory> peers_;
};

}  // namespace weft::detail
