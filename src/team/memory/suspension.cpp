#include "team/memory/suspension.hpp"

#include "core/state.hpp"
#include "platform/upload.hpp"

namespace weft::detail {

Suspension::Suspension(const std::vector<Buffer>& own, std::vector<RegisteredMemory> peers, Device device)
    : device_(device), peers_(std::move(peers)) {
  for (const Buffer& buffer : own) {
    Saved& saved =
        own_.emplace_back(Saved{Share::around(buffer.data(), buffer.size(), {}), std::vector<char>(buffer.size())});
    copyWith(device_, saved.content.data(), buffer.data(), buffer.size());
  }
}

void Suspension::free() {
  for (const RegisteredMemory& peer : peers_) inside(peer).unmap(device_);
  for (const Saved& saved : own_) saved.share->deallocate(device_.id);
}

void Suspension::restoreOwn() {
  for (const Saved& saved : own_) {
    saved.share->reallocate(device_.id);
    copyWith(device_, saved.share->base(), saved.content.data(), saved.content.size());
  }
}

void Suspension::remapPeers() {
  for (const RegisteredMemory& peer : peers_) inside(peer).remap(device_);
}

}  // namespace weft::detail
