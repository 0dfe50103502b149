#pragma once

#include "net/blocking_link.hpp"
#include "transport/fault_domain.hpp"
#include "transport/service.hpp"

namespace weft::detail {

/// An endpoint, as its owner's `Service` knows it.
struct EndpointAddress {
  ServiceAddress service;
  Token id;
};

/// The other end of a connection. Watches its fate, tells it of faults here, and carries requests to its service.
class Peer {
 public:
  /// Returns at once. `service` holds the endpoint `own`, and must outlive this object.
  Peer(std::shared_ptr<FaultDomain> domain, Device device, std::string name, Service& service, const Token& own,
       const EndpointAddress& remote);

  const std::string& name() const { return member_.name(); }
  FaultDomain& domain() const { return member_.domain(); }
  Watch watch() const { return member_.watch(); }

  /// Both return once the peer's service has done them. A failure is a fault.
  void write(const Token& region, uint64_t offset, ByteView bytes);
  void store(const Token& region, uint64_t offset, uint64_t value);
  /// The peer's process id, or 0 if it is gone or cannot be seen from here.
  pid_t process();

 private:
  bool takeNotice(const Frame& frame);
  void noteEnd(const LinkEnd& end);
  void awaitDone();

  FaultDomain::Member member_;
  std::mutex requestMutex_;  ///< Answers come in the order of their requests, and carry no name.
  std::atomic<pid_t> process_ = 0;
  BlockingLink link_;
};

}  // namespace weft::detail
