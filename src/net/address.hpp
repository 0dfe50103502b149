#pragma once

#include <sys/socket.h>

#include <string>
#include <string_view>
#include <vector>

#include "base/key.hpp"
#include "base/serialization.hpp"

namespace weft::detail {

/// Where a socket listens: an IP address with a port, or an abstract Unix name, which leaves no file behind.
class Address {
 public:
  Address() = default;
  Address(const sockaddr* address, socklen_t size);
  static Address local(const Token& name);
  /// With port 0, in the family that the settings ask for.
  static Address loopback();

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  socklen_t size() const { return size_; }
  int family() const { return storage_.ss_family; }
  bool empty() const { return size_ == 0; }
  bool isLoopback() const;
  Address withoutPort() const;
  bool operator==(const Address& other) const;
  std::string toString() const;

  void write(Writer& writer) const;
  static Address read(Reader& reader);

 private:
  sockaddr_storage storage_{};
  socklen_t size_ = 0;
};

/// A user's "host:port" or "interface:host:port".
struct AddressText {
  std::string interface;
  std::string host;
  int port;

  static AddressText parse(std::string_view given);
  /// Every address of the host, IPv4 first unless the settings ask for IPv6.
  std::vector<Address> resolve() const;
};

struct InterfaceAddress {
  std::string name;
  Address address;  ///< With port 0.
  bool hasCarrier;
  bool isUp;
  bool isLoopback;
};

/// This host's IP addresses, but for the link-local ones of IPv6.
std::vector<InterfaceAddress> listInterfaceAddresses();

/// This host's address for other hosts, with port 0. It lies on the interface named `exactly`, else on one that the
/// settings allow, by preference the one that leads to `WEFT_COMM_ID`. Loopback comes after all others that have a
/// carrier. If no interface is up, the address is empty.
Address outwardAddress(const std::string& exactly = "");

}  // namespace weft::detail
