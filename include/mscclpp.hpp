#pragma once

// The interface of MSCCL++ 0.1, over Weft's core. Later releases gave its names to other things, so it has an inline
// namespace of its own, and files of both generations link into one program.

#if defined(WEFT_MSCCLPP_CURRENT_GENERATION)
#error "<mscclpp.hpp> (0.1) and <mscclpp/...> (0.9) give the same names to different things; use them in separate files"
#endif
#define WEFT_MSCCLPP_FIRST_GENERATION

#include <bitset>
#include <chrono>
#include <future>
#include <memory>
#include <string>
#include <utility>
#include <vector>
#include <weft/core.hpp>

#define MSCCLPP_MAJOR 0
#define MSCCLPP_MINOR 1
#define MSCCLPP_PATCH 0
#define MSCCLPP_VERSION (MSCCLPP_MAJOR * 10000 + MSCCLPP_MINOR * 100 + MSCCLPP_PATCH)
#define MSCCLPP_UNIQUE_ID_BYTES 128

namespace mscclpp {
inline namespace v0_1 {

/// Tells the ranks of a job where to meet. It holds the job's key, so treat it as a secret.
struct UniqueId {
  char internal[MSCCLPP_UNIQUE_ID_BYTES];
};

/// Opens a meeting place for one job in this process, which must live until the ranks have met.
WEFT_API std::unique_ptr<UniqueId> getUniqueId();

/// Small messages between ranks, under the rules of `weft::Bootstrap`.
class WEFT_API BaseBootstrap {
 public:
  virtual ~BaseBootstrap() = default;

  virtual int getRank() = 0;
  virtual int getNranks() = 0;
  virtual void send(void* data, int size, int peer, int tag) = 0;
  virtual void recv(void* data, int size, int peer, int tag) = 0;
  virtual void allGather(void* allData, int size) = 0;
  virtual void barrier() = 0;

  void send(const std::vector<char>& data, int peer, int tag);
  /// Resizes `data` to fit the message.
  void recv(std::vector<char>& data, int peer, int tag);
};

/// A `weft::TcpBootstrap`.
class WEFT_API Bootstrap : public BaseBootstrap {
 public:
  Bootstrap(int rank, int nRanks);

  UniqueId createUniqueId();
  /// The id that it last made or met under.
  UniqueId getUniqueId() const { return uniqueId_; }
  void initialize(UniqueId uniqueId);
  void initialize(const std::string& ipPort);

  using BaseBootstrap::recv;
  using BaseBootstrap::send;
  int getRank() override;
  int getNranks() override;
  void send(void* data, int size, int peer, int tag) override;
  void recv(void* data, int size, int peer, int tag) override;
  void allGather(void* allData, int size) override;
  void barrier() override;

 private:
  weft::TcpBootstrap core_;
  UniqueId uniqueId_{};
};

/// `CudaIpc` is the only one here that needs no NIC, so without a GPU it stands for `weft::Transport::SharedMemory`.
enum class Transport { Unknown, CudaIpc, IB0, IB1, IB2, IB3, IB4, IB5, IB6, IB7, NumTransports };

namespace detail {
inline constexpr size_t TransportFlagsSize = static_cast<size_t>(Transport::NumTransports);
using TransportFlagsBase = std::bitset<TransportFlagsSize>;
}  // namespace detail

using TransportFlags = weft::detail::TransportSet<Transport>;

constexpr TransportFlags operator|(Transport left, Transport right) { return TransportFlags(left) | right; }
constexpr TransportFlags operator&(Transport left, Transport right) { return TransportFlags(left) & right; }
constexpr TransportFlags operator^(Transport left, Transport right) { return TransportFlags(left) ^ right; }

inline constexpr TransportFlags NoTransports{};
inline constexpr TransportFlags AllTransports = ~TransportFlags(Transport::Unknown);
inline constexpr TransportFlags AllIBTransports = AllTransports ^ Transport::CudaIpc;

/// As in <weft/utils.hpp>.
WEFT_API int getIBDeviceCount();
WEFT_API std::string getIBDeviceName(Transport transport);
WEFT_API Transport getIBTransportByDeviceName(const std::string& name);

/// A `weft::RegisteredMemory` that knows its owner's rank.
class WEFT_API RegisteredMemory {
 public:
  RegisteredMemory() = default;
  RegisteredMemory(weft::RegisteredMemory core, int rank) : core_(std::move(core)), rank_(rank) {}

  /// The memory's address in this process, or null if it cannot be mapped here.
  void* data() const { return core_.data(); }
  size_t size() const { return core_.size(); }
  int rank() const { return rank_; }
  TransportFlags transports() const;
  const weft::RegisteredMemory& core() const { return core_; }

  std::vector<char> serialize() const;
  static RegisteredMemory deserialize(const std::vector<char>& data);

 private:
  weft::RegisteredMemory core_;
  int rank_ = -1;
};

/// One-sided writes to a peer's memory, once `Communicator::setup` has run.
class WEFT_API Connection {
 public:
  virtual ~Connection() = default;

  /// May return before the copy is done.
  virtual void write(RegisteredMemory dst, uint64_t dstOffset, RegisteredMemory src, uint64_t srcOffset,
                     uint64_t size) = 0;
  /// Returns once earlier writes are in the peer's memory.
  virtual void flush() = 0;

  virtual int remoteRank() = 0;
  virtual int tag() = 0;
  virtual Transport transport() = 0;
  virtual Transport remoteTransport() = 0;
};

/// A step of `Communicator::setup`. Send in its first half and receive in the second, and no rank waits for another.
class WEFT_API Setuppable {
 public:
  virtual ~Setuppable() = default;

  virtual void beginSetup(std::shared_ptr<BaseBootstrap> bootstrap);
  virtual void endSetup(std::shared_ptr<BaseBootstrap> bootstrap);
};

/// A future that never waits.
template <class T>
class NonblockingFuture {
 public:
  NonblockingFuture() = default;
  NonblockingFuture(std::shared_future<T>&& future) : future_(std::move(future)) {}

  bool ready() const {
    return future_.valid() && future_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }

  T get() const {
    if (!ready()) throw weft::Error("this future is not ready; call setup() first", weft::ErrorCode::InvalidUsage);
    return future_.get();
  }

 private:
  std::shared_future<T> future_;
};

/// Collects steps of set-up, and runs them in `setup`. For one peer and tag, the i-th step that sends meets the i-th
/// that receives; a connection does both.
class WEFT_API Communicator {
 public:
  Communicator(std::shared_ptr<BaseBootstrap> bootstrap);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  std::shared_ptr<BaseBootstrap> bootstrapper() const { return bootstrap_; }

  /// Peers may use the memory for as long as this rank holds a copy of the result.
  RegisteredMemory registerMemory(void* ptr, size_t size, TransportFlags transports);
  void sendMemoryOnSetup(const RegisteredMemory& memory, int remoteRank, int tag);
  NonblockingFuture<RegisteredMemory> recvMemoryOnSetup(int remoteRank, int tag);
  std::shared_ptr<Connection> connectOnSetup(int remoteRank, int tag, Transport transport);
  void addSetup(std::shared_ptr<Setuppable> step);

  /// Begins every step that was added since the last call, then ends them, in the order of their adding. If one throws,
  /// the rest are dropped.
  void setup();

 private:
  std::shared_ptr<BaseBootstrap> bootstrap_;
  weft::Communicator core_;
  std::vector<std::shared_ptr<Setuppable>> steps_;
};

}  // namespace v0_1
}  // namespace mscclpp
