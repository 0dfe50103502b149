#pragma once

// The driver maps a peer's memory even where ACS or an IOMMU drops what goes there. So a link between two GPUs carries
// a word of Weft's own before it carries a program's data.

#include "control/service.hpp"
#include "platform/gpu.hpp"

namespace weft::detail {

/// A cell on a GPU, to which other GPUs write to prove their link to it.
struct ProofCell {
  struct Place {
    Token share;
    uint64_t offset;
  };

  /// All users in a process share one.
  static std::shared_ptr<const ProofCell> on(int device);

  std::shared_ptr<void> memory;
  Place place;
};

/// Proves the link from `device` to `gpu`, where the cell lies, and notes the outcome. `owner` is null if that is this
/// process. It throws if there is no outcome. Unmapping waits for kernels, so the caller keeps the result.
std::shared_ptr<const void> proveLink(int device, const GpuUuid& gpu, const ServiceAddress* owner,
                                      const ProofCell::Place& place);

}  // namespace weft::detail
