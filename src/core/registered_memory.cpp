#include "core/state.hpp"

namespace weft {

using detail::inside;

RegisteredMemory detail::readMemory(ByteView sealed, Device device) {
  return RegisteredMemory(std::make_shared<Memory>(sealed, device));
}

void* RegisteredMemory::data() const { return inside(*this).data(); }

void* RegisteredMemory::originalDataPtr() const { return inside(*this).ownersAddress(); }

size_t RegisteredMemory::size() const { return inside(*this).size(); }

TransportFlags RegisteredMemory::transports() const { return inside(*this).transports(); }

std::vector<char> RegisteredMemory::serialize() const { return inside(*this).serialize(); }

RegisteredMemory RegisteredMemory::deserialize(const std::vector<char>& data) {
  return detail::readMemory(data, DeviceType::GPU);
}

}  // namespace weft
