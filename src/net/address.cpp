#include "net/address.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/un.h>

#include <algorithm>
#include <memory>

#include "base/file.hpp"
#include "base/name_filter.hpp"
#include "base/per_process.hpp"
#include "base/settings.hpp"
#include "net/socket.hpp"

namespace weft::detail {

namespace {

socklen_t sizeOfFamily(int family) { return family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6); }

int wantedFamily() {
  constexpr std::array kFamilies{AF_UNSPEC, AF_INET, AF_INET6};
  return kFamilies[settings::kSocketFamily.choice()];
}

/// This host's address on the way to `WEFT_COMM_ID`; empty if that is loopback, or not set.
Address addressTowardCommId() {
  struct Cache {  // The host's name may take a query to resolve, and every endpoint asks.
    std::mutex mutex;
    std::map<std::string, Address> targets;
  };
  const std::string given = settings::kCommId.string();
  if (given.empty()) return {};
  try {
    auto& cache = perProcess<Cache>();
    const std::scoped_lock lock(cache.mutex);
    const auto [entry, isNew] = cache.targets.try_emplace(given);
    if (isNew) {
      const AddressText parsed = AddressText::parse(given);
      entry->second = AddressText{"", parsed.host, parsed.port}.resolve().front();
    }
    return entry->second.isLoopback() ? Address() : addressToward(entry->second);
  } catch (const BaseError&) {
    return {};  // Ranks that meet there get the error.
  }
}

/// Lower is better: real interfaces before a container bridge before loopback, and IPv4 before IPv6.
auto rankOf(const InterfaceAddress& candidate, const Address& preferred) {
  const bool bridge = NameFilter("docker,virbr,br-,veth").allows(candidate.name);
  return std::tuple(!candidate.hasCarrier, candidate.address != preferred, candidate.isLoopback, bridge,
                    candidate.address.family() != AF_INET);
}

bool usable(const sockaddr* address) {
  if (address == nullptr) return false;
  if (address->sa_family != AF_INET6) return address->sa_family == AF_INET;
  return !IN6_IS_ADDR_LINKLOCAL(&reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr);
}

}  // namespace

Address::Address(const sockaddr* address, socklen_t size) : size_(size) { std::memcpy(&storage_, address, size); }

Address Address::local(const Token& name) {
  const std::string path = "weft-" + toHex(name);
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  path.copy(address.sun_path + 1, path.size());
  return {reinterpret_cast<const sockaddr*>(&address),
          static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + path.size())};
}

Address Address::loopback() {
  const bool six = wantedFamily() == AF_INET6;
  return AddressText{"", six ? "::1" : "127.0.0.1", 0}.resolve().front();
}

bool Address::isLoopback() const {
  if (family() == AF_INET) return ntohl(reinterpret_cast<const sockaddr_in*>(get())->sin_addr.s_addr) >> 24U == 127;
  return family() != AF_INET6 || IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6*>(get())->sin6_addr);
}

Address Address::withoutPort() const {
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  Address result = *this;
  std::memset(reinterpret_cast<char*>(&result.storage_) + offsetof(sockaddr_in, sin_port), 0, sizeof(in_port_t));
  return result;
}

bool Address::operator==(const Address& other) const {
  return size_ == other.size_ && std::memcmp(get(), other.get(), size_) == 0;
}

std::string Address::toString() const {
  if (family() == AF_UNIX) return "a socket of this host";
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(get(), size_, host.data(), host.size(), port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  return family() == AF_INET6 ? text("[{}]:{}", host.data(), port.data()) : text("{}:{}", host.data(), port.data());
}

void Address::write(Writer& writer) const { writer.putBytes({reinterpret_cast<const char*>(&storage_), size_}); }

Address Address::read(Reader& reader) {
  const ByteView bytes = reader.getBytes();
  if (bytes.empty()) return {};
  reader.require(bytes.size() <= sizeof(sockaddr_in6));
  Address address;
  std::memcpy(&address.storage_, bytes.data(), bytes.size());  // They need not be aligned as a `sockaddr` is.
  address.size_ = bytes.size();
  const int family = address.family();
  reader.require((family == AF_INET || family == AF_INET6) && bytes.size() == sizeOfFamily(family));
  return address;
}

AddressText AddressText::parse(std::string_view given) {
  const auto reject = [&](const char* reason) {
    throwInvalid(R"(the address "{}" {}; write ip:port or interface:ip:port, with an IPv6 address in brackets)",
                 printable(given), reason);
  };
  std::string_view rest = trimmed(given);
  if (printable(rest) != rest) reject("has a control character");
  const size_t lastColon = rest.rfind(':');
  if (lastColon == std::string_view::npos) reject("has no port");
  const int port = parseInteger(rest.substr(lastColon + 1)).value_or(0);
  if (port < 1 || port > 65535) reject("needs a port from 1 to 65535");
  rest = rest.substr(0, lastColon);

  std::string_view interface;
  if (const size_t colon = rest.find(':'); colon < rest.find('[')) {
    interface = rest.substr(0, colon);
    rest.remove_prefix(colon + 1);
  }
  if (rest.starts_with('[') && rest.ends_with(']')) {
    rest = rest.substr(1, rest.size() - 2);
  } else if (rest.find_first_of(":[]") != std::string_view::npos) {
    reject("cannot be read");
  }
  if (rest.empty()) reject("has no host");
  return {std::string(interface), std::string(rest), port};
}

std::vector<Address> AddressText::resolve() const {
  if (!interface.empty() && if_nametoindex(interface.c_str()) == 0) {
    throwInvalid("this host has no network interface \"{}\"", printable(interface));
  }
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  wanted.ai_flags = AI_NUMERICSERV;
  const ReservedStandardDescriptors reserved;
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &wanted, &first); error != 0) {
    throwInvalid("could not find the host \"{}\": {}", printable(host), gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<Address> found;
  for (const addrinfo* at = first; at != nullptr; at = at->ai_next) found.emplace_back(at->ai_addr, at->ai_addrlen);
  const int preferred = wantedFamily() == AF_INET6 ? AF_INET6 : AF_INET;
  std::ranges::stable_partition(found, [&](const Address& each) { return each.family() == preferred; });
  return found;
}

std::vector<InterfaceAddress> listInterfaceAddresses() {
  const ReservedStandardDescriptors reserved;
  ifaddrs* first = nullptr;
  checkSystem(getifaddrs(&first), "list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  // IFF_LOWER_UP, whose header clashes with <net/if.h>. IFF_RUNNING follows it up to a second late.
  constexpr unsigned kHasCarrier = 1U << 16U;
  std::vector<InterfaceAddress> found;
  for (const ifaddrs* at = first; at != nullptr; at = at->ifa_next) {
    if (!usable(at->ifa_addr)) continue;
    found.push_back({.name = at->ifa_name,
                     .address = Address(at->ifa_addr, sizeOfFamily(at->ifa_addr->sa_family)),
                     .hasCarrier = (at->ifa_flags & kHasCarrier) != 0,
                     .isUp = (at->ifa_flags & IFF_UP) != 0,
                     .isLoopback = (at->ifa_flags & IFF_LOOPBACK) != 0});
  }
  return found;
}

Address outwardAddress(const std::string& exactly) {
  const int family = wantedFamily();
  const std::string filter = exactly.empty() ? settings::kSocketInterface.string() : "=" + exactly;

  std::vector<InterfaceAddress> candidates = listInterfaceAddresses();
  std::erase_if(candidates, [&](const InterfaceAddress& each) {
    return !each.isUp || (family != AF_UNSPEC && each.address.family() != family) ||
           !NameFilter(filter).allows(each.name);
  });
  const Address preferred = addressTowardCommId();
  const auto best = std::ranges::min_element(candidates, {}, [&](const auto& each) { return rankOf(each, preferred); });
  if (best != candidates.end()) return best->address;
  if (!exactly.empty()) throwInvalid("the network interface \"{}\" has no usable address", printable(exactly));
  if (filter.empty() && family == AF_UNSPEC) return {};
  (filter.empty() ? settings::kSocketFamily : settings::kSocketInterface)
      .reject("a match for a network interface that is up and has an address");
}

}  // namespace weft::detail
