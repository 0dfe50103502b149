#pragma once

#include <cstddef>
#include <vector>
#include <weft/handle.hpp>
#include <weft/transport.hpp>

namespace weft {

namespace detail {
class Memory;
}

/// Memory that peers may reach for as long as its owner holds a copy of this handle. The handle does not own it.
/// Dropping the last copy waits for this process's own operations that still read or write it.
class WEFT_API RegisteredMemory : public detail::Handle<const detail::Memory> {
 public:
  using Handle::Handle;

  /// The memory's address in this process, or null if it cannot be mapped here.
  void* data() const;
  /// Its address in the process that registered it.
  void* originalDataPtr() const;
  size_t size() const;
  TransportFlags transports() const;

  std::vector<char> serialize() const;
  /// Maps the memory where that is possible; GPU memory is mapped for the current device.
  static RegisteredMemory deserialize(const std::vector<char>& data);
};

}  // namespace weft
