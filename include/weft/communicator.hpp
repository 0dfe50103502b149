#pragma once

#include <future>
#include <memory>
#include <utility>
#include <weft/bootstrap.hpp>
#include <weft/connection.hpp>
#include <weft/endpoint.hpp>

namespace weft {

namespace detail {
class Service;
struct CommunicatorState;
}  // namespace detail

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

template <class T>
using NonblockingFuture [[deprecated("use std::shared_future")]] = std::shared_future<T>;

/// Sets up memories, connections and semaphores between the ranks of a bootstrap. Its connections share their first
/// fault, on all ranks, and may outlive it.
///
/// No call waits for the peer; reading a future does. For one peer and tag, the i-th sending call matches the i-th
/// receiving call, in whatever order the futures are read. `connect` and `buildSemaphore` both send and receive. The
/// tags are the bootstrap's, so send nothing else under one while a future of it is unread.
class WEFT_API Communicator : public detail::Handle<detail::CommunicatorState> {
 public:
  Communicator(std::shared_ptr<Bootstrap> bootstrap, std::shared_ptr<Context> context = nullptr);
  explicit Communicator(Handle handle) : Handle(std::move(handle)) {}

  std::shared_ptr<Bootstrap> bootstrap() const;
  std::shared_ptr<Context> context() const;

  RegisteredMemory registerMemory(void* ptr, size_t size, TransportFlags transports);
  void sendMemory(const RegisteredMemory& memory, int remoteRank, int tag = 0);
  std::shared_future<RegisteredMemory> recvMemory(int remoteRank, int tag = 0);
  std::shared_future<Connection> connect(const Endpoint& local, int remoteRank, int tag = 0);
  std::shared_future<Connection> connect(const EndpointConfig& config, int remoteRank, int tag = 0);
  std::shared_future<Semaphore> buildSemaphore(const Connection& connection, int remoteRank, int tag = 0);

  int remoteRankOf(const Connection& connection) const;
  int tagOf(const Connection& connection) const;

  /// Throws the first fault of its connections, if there is one.
  void check() const;
  /// From any thread: makes it a fault, which ends every wait on its connections, semaphores and channels, in kernels
  /// too, here and on all connected ranks. A set-up that waits on a `TcpBootstrap` ends too, and that then fails.
  void abort() const;

  [[deprecated("use sendMemory")]] void sendMemoryOnSetup(const RegisteredMemory& memory, int remoteRank, int tag = 0) {
    sendMemory(memory, remoteRank, tag);
  }
  [[deprecated("use recvMemory")]] std::shared_future<RegisteredMemory> recvMemoryOnSetup(int remoteRank, int tag = 0) {
    return recvMemory(remoteRank, tag);
  }
  [[deprecated("set-up needs no such step")]] void setup() {}
};

}  // namespace weft
