#pragma once

#include <weft/buffer.hpp>
#include <weft/core.hpp>

#include "core/state.hpp"
#include "platform/device.hpp"
#include "platform/shared_memory.hpp"

namespace weft::detail {

/// A team's GPU memory while the team is suspended. All addresses stay reserved, because captured kernels hold them.
/// The content waits in host memory: it has the call counters, and messages that have yet to be received.
class Suspension {
 public:
  /// No kernel of any rank may be using the buffers. `peers` are the other ranks', as this one maps them.
  Suspension(const std::vector<Buffer>& own, std::vector<RegisteredMemory> peers, Device device)
      : device_(device), peers_(std::move(peers)) {
    for (const Buffer& buffer : own) {
      Saved& saved =
          own_.emplace_back(Saved{Share::around(buffer.data(), buffer.size(), {}), std::vector<char>(buffer.size())});
      copyWith(device_, saved.content.data(), buffer.data(), buffer.size());
    }
  }

  /// Each of these may be called again after a failure.
  void free() {
    for (const RegisteredMemory& peer : peers_) inside(peer).unmap(device_);
    for (const Saved& saved : own_) saved.share->deallocate(device_.id);
  }

  void restoreOwn() {
    for (const Saved& saved : own_) {
      saved.share->reallocate(device_.id);
      copyWith(device_, saved.share->base(), saved.content.data(), saved.content.size());
    }
  }

  /// Once all ranks have restored their own.
  void remapPeers() {
    for (const RegisteredMemory& peer : peers_) inside(peer).remap(device_);
  }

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
