#include "transport/ib/verbs/ip_subnet.hpp"

#include <ifaddrs.h>
#include <netinet/in.h>

#include <algorithm>
#include <bit>
#include <memory>

#include "base/file.hpp"

namespace weft::detail::ib {

namespace {

std::span<const uint8_t> ipBytesOf(const sockaddr* address) {
  if (address == nullptr) return {};
  if (address->sa_family == AF_INET6) return reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr.s6_addr;
  if (address->sa_family != AF_INET) return {};
  return {reinterpret_cast<const uint8_t*>(&reinterpret_cast<const sockaddr_in*>(address)->sin_addr), sizeof(in_addr)};
}

}  // namespace

int prefixLengthOf(std::span<const uint8_t> address) {
  const ReservedStandardDescriptors reserved;
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return 0;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  for (const ifaddrs* at = first; at != nullptr; at = at->ifa_next) {
    if (!std::ranges::equal(ipBytesOf(at->ifa_addr), address)) continue;
    int bits = 0;
    for (const uint8_t byte : ipBytesOf(at->ifa_netmask)) bits += std::popcount(byte);
    return bits;
  }
  return 0;
}

bool sharePrefix(std::span<const uint8_t> one, std::span<const uint8_t> other, int bits) {
  const auto [ours, theirs] = std::ranges::mismatch(one, other);
  return ours == one.end() || 8 * (ours - one.begin()) + std::countl_zero<uint8_t>(*ours ^ *theirs) >= bits;
}

}  // namespace weft::detail::ib
