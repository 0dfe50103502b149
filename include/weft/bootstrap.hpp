#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>
#include <weft/handle.hpp>

namespace weft {

namespace detail {
class Mesh;
}

inline constexpr unsigned int UniqueIdBytes = 128;

/// Tells the ranks of a job where to meet. It holds the job's key, so treat it as a secret.
using UniqueId = std::array<uint8_t, UniqueIdBytes>;

/// Gives the number by which errors, the log, `weft status` and traces name this process in teams that form from now
/// on. Without it, they take the launcher's.
WEFT_API void setJobRank(int rank);

/// The control plane: small messages between ranks, for set-up. Subclass it to run on MPI or another runtime. Weft
/// calls a subclass only from the caller's thread, with exact sizes.
///
/// Messages of one peer and tag arrive in order. Tags are independent of each other.
class WEFT_API Bootstrap {
 public:
  virtual ~Bootstrap() = default;

  virtual int getRank() const = 0;
  virtual int getNranks() const = 0;
  virtual int getNranksPerNode() const = 0;
  virtual int getNranksPerIpcDomain() const;

  virtual void send(void* data, int size, int peer, int tag) = 0;
  virtual void recv(void* data, int size, int peer, int tag) = 0;
  /// In place: rank r provides the r-th slice of `size` bytes.
  virtual void allGather(void* allData, int size) = 0;
  virtual void barrier() = 0;

  /// A barrier among `ranks`, which include the caller. In a subclass it takes the tag 32767.
  virtual void groupBarrier(const std::vector<int>& ranks);
  void send(const std::vector<char>& data, int peer, int tag);
  /// Resizes `data` to fit the message.
  void recv(std::vector<char>& data, int peer, int tag);
};

/// A bootstrap on Weft's own authenticated links: Unix sockets within a host, TCP between hosts. When a rank dies,
/// calls on all the others throw an error that names it.
class WEFT_API TcpBootstrap : public Bootstrap {
 public:
  /// Opens a meeting place for one job in this process, which must live until the ranks have met.
  static UniqueId createUniqueId();
  /// Collective. One on which the ranks that a launcher started have met, as for `Team::fromEnvironment`.
  static std::shared_ptr<TcpBootstrap> fromEnvironment();

  TcpBootstrap(int rank, int nRanks);
  /// For Weft's own use.
  explicit TcpBootstrap(std::unique_ptr<detail::Mesh> mesh);
  ~TcpBootstrap() override;
  TcpBootstrap(const TcpBootstrap&) = delete;
  TcpBootstrap& operator=(const TcpBootstrap&) = delete;

  /// Meets the other ranks. With an id of the user's own choosing they meet on this host, or at `WEFT_COMM_ID`.
  void initialize(UniqueId uniqueId, int64_t timeoutSec = 30);
  /// Meets them at rank 0's "ip:port" or "interface:ip:port". Host names and bracketed IPv6 addresses work too.
  void initialize(const std::string& address, int64_t timeoutSec = 30);
  /// The id under which the ranks met; all zero if they met at an address.
  UniqueId getUniqueId() const;
  /// Once the ranks have met: bounds each later wait, in place of `WEFT_TIMEOUT`.
  void setTimeout(std::chrono::milliseconds limit);

  int getRank() const override;
  int getNranks() const override;
  int getNranksPerNode() const override;

  using Bootstrap::recv;
  using Bootstrap::send;
  /// Does not wait for the matching `recv`.
  void send(void* data, int size, int peer, int tag) override;
  /// A message larger than `size` is an error, and stays queued.
  void recv(void* data, int size, int peer, int tag) override;
  /// Takes a message with this tag from any rank, and returns that rank. Only a fault limits its wait.
  int recvFromAny(std::vector<char>& data, int tag);
  /// Whether it is known by now that `peer` has left. Asking makes sure that this rank will learn of it.
  bool hasLeft(int peer);
  void allGather(void* allData, int size) override;
  void barrier() override;
  void groupBarrier(const std::vector<int>& ranks) override;
  void broadcast(void* data, int size, int root);

 private:
  friend detail::Mesh* meshOf(const TcpBootstrap& bootstrap) { return bootstrap.mesh_.shared().get(); }
  detail::Mesh& mesh() const;

  int rank_;
  int nRanks_;
  UniqueId uniqueId_{};
  detail::ProcessBound<detail::Mesh> mesh_;
};

}  // namespace weft
