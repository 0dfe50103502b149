#pragma once

#include <weft/device_type.hpp>

#include "control/service.hpp"
#include "platform/gpu.hpp"

namespace weft::detail {

/// The files of a share, from the process that owns it. Throws if that has dropped it, or is gone.
std::vector<Piece> fetchPieces(const ServiceAddress& owner, const Token& share);

/// Maps another process's share, which must have at least `bytes`, or throws. Callers get the same mapping while one
/// of them holds it. Ids are never reused, so new memory at an old address is never taken for the old.
std::shared_ptr<char> importShare(const ServiceAddress& owner, const Token& share, uint64_t bytes, Device device);

/// For a GPU's share that is imported, around its owner's `Share::deallocate` and `Share::reallocate`. Its addresses
/// stay. Each does nothing the second time.
void unmapImport(const Token& share, Device device);
void remapImport(const ServiceAddress& owner, const Token& share, Device device);

}  // namespace weft::detail
