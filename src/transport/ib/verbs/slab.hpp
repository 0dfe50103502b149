#pragma once

#include "platform/gdr_copy.hpp"
#include "platform/share.hpp"
#include "transport/ib/verbs/registration.hpp"

namespace weft::detail::ib {

/// The memory around semaphores' cells, registered as one. A signal to a cell that was registered alone, and then
/// dropped, would break its queue pair; a slab stays for as long as any endpoint that has had a cell in it.
class Slab {
 public:
  /// On a user's thread.
  static std::shared_ptr<Slab> around(const void* cell, bool mayUseGdrCopy);

  Slab(std::shared_ptr<const Share> share, bool mayUseGdrCopy);

  MemoryKey keyFor(const Port& port, const char* cell);
  /// Stores to a GPU's word from this thread, behind what NICs have written. False if that needs GDRCopy.
  bool tryStore(uint64_t* word, uint64_t value) const;

 private:
  std::span<char> memory() const { return {share_->base(), share_->pieces().front().bytes}; }

  const std::shared_ptr<const Share> share_;
  const PointerInfo info_;
  const std::unique_ptr<GdrMapping> mapping_;
  Registrations registrations_;
};

}  // namespace weft::detail::ib
