#pragma once

// The IP subnets of RoCE ports. Addresses are in network order.

#include <cstdint>
#include <span>

namespace weft::detail::ib {

/// Of the interface that has this IPv4 or IPv6 address; 0 if none has.
int prefixLengthOf(std::span<const uint8_t> address);

bool sharePrefix(std::span<const uint8_t> one, std::span<const uint8_t> other, int bits);

}  // namespace weft::detail::ib
