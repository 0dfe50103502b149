#pragma once

#include <memory>
#include <weft/connection.hpp>
#include <weft/endpoint.hpp>
#include <weft/registered_memory.hpp>

namespace weft {

namespace detail {
class Service;
}

/// Connections without ranks or a bootstrap, for clients and servers that come and go. The user carries serialized
/// endpoints and memories between them. A fault on one such connection leaves the others alone.
class WEFT_API Context : public std::enable_shared_from_this<Context> {
 public:
  static std::shared_ptr<Context> create();

  RegisteredMemory registerMemory(void* ptr, size_t size, TransportFlags transports);
  Endpoint createEndpoint(EndpointConfig config);
  /// Returns at once. The connection is usable when both sides have called it.
  Connection connect(const Endpoint& local, const Endpoint& remote);

 private:
  Context();

  detail::ProcessBound<detail::Service> service_;
};

}  // namespace weft
