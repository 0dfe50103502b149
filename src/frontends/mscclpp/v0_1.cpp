#include <bit>
#include <functional>
#include <mscclpp.hpp>
#include <optional>
#include <weft/utils.hpp>

#include "base/errors.hpp"
#include "base/serialization.hpp"
#include "platform/gpu.hpp"

namespace mscclpp::inline v0_1 {

using weft::detail::throwInvalid;

namespace {

/// Shows a first-generation bootstrap to the core.
class BootstrapBridge : public weft::Bootstrap {
 public:
  explicit BootstrapBridge(std::shared_ptr<BaseBootstrap> outer) : outer_(std::move(outer)) {
    if (!outer_) weft::detail::throwInvalid("a communicator needs a bootstrap, and this one is null");
  }

  using weft::Bootstrap::recv;
  using weft::Bootstrap::send;
  int getRank() const override { return outer_->getRank(); }
  int getNranks() const override { return outer_->getNranks(); }
  int getNranksPerNode() const override {
    weft::detail::throwInvalid("a first-generation bootstrap does not know how many ranks a host has");
  }
  void send(void* data, int size, int peer, int tag) override { outer_->send(data, size, peer, tag); }
  void recv(void* data, int size, int peer, int tag) override { outer_->recv(data, size, peer, tag); }
  void allGather(void* allData, int size) override { outer_->allGather(allData, size); }
  void barrier() override { outer_->barrier(); }

 private:
  std::shared_ptr<BaseBootstrap> outer_;
};

/// A bridge for the length of one call, which owns nothing.
BootstrapBridge bridgeTo(BaseBootstrap* bootstrap) { return BootstrapBridge({std::shared_ptr<void>(), bootstrap}); }

weft::Transport toCore(Transport transport) {
  return AllTransports.has(transport) ? static_cast<weft::Transport>(transport) : weft::Transport::Unknown;
}

weft::TransportFlags toCore(TransportFlags transports) {
  weft::TransportFlags flags;
  for (int index = 0; index < static_cast<int>(Transport::NumTransports); ++index) {
    if (const auto each = static_cast<Transport>(index); transports.has(each)) flags |= toCore(each);
  }
  return transports.has(Transport::CudaIpc) ? flags | weft::Transport::SharedMemory : flags;
}

/// Not `Auto`, whose endpoints also listen for other hosts.
weft::Transport transportOfEndpoint(Transport transport) {
  const bool onCpu = transport == Transport::CudaIpc && weft::detail::findGpu() == nullptr;
  return onCpu ? weft::Transport::SharedMemory : toCore(transport);
}

/// Usable once `setup` has given it the core's connection.
class CoreConnection : public Connection {
 public:
  CoreConnection(int remoteRank, int tag, Transport transport)
      : remoteRank_(remoteRank), tag_(tag), transport_(transport) {}

  void connect(weft::Connection core) { core_ = std::move(core); }

  void write(RegisteredMemory dst, uint64_t dstOffset, RegisteredMemory src, uint64_t srcOffset,
             uint64_t size) override {
    core().write(dst.core(), dstOffset, src.core(), srcOffset, size);
  }
  void flush() override { core().flush(); }
  int remoteRank() override { return remoteRank_; }
  int tag() override { return tag_; }
  Transport transport() override { return transport_; }
  Transport remoteTransport() override {
    return transport_ == Transport::CudaIpc ? transport_ : static_cast<Transport>(core().remoteTransport());
  }

 private:
  const weft::Connection& core() const {
    if (!core_)
      throwInvalid("the connection to rank {} with tag {} is not ready; call setup() first", remoteRank_, tag_);
    return *core_;
  }

  int remoteRank_;
  int tag_;
  Transport transport_;
  std::optional<weft::Connection> core_;
};

/// A step of the communicator's own. What its first half returns is its second half, if it has one.
class Step : public Setuppable {
 public:
  using End = std::function<void()>;

  explicit Step(std::function<End()> begin) : begin_(std::move(begin)) {}

  void beginSetup(std::shared_ptr<BaseBootstrap> /*bootstrap*/) override { end_ = begin_(); }
  void endSetup(std::shared_ptr<BaseBootstrap> /*bootstrap*/) override {
    if (end_) end_();
  }

 private:
  std::function<End()> begin_;
  End end_;
};

/// Receives a memory. If it is dropped before that, its future says so instead of reporting a broken promise.
class Receipt : public Setuppable {
 public:
  Receipt(int remoteRank, int tag) : remoteRank_(remoteRank), tag_(tag) {}
  ~Receipt() override {
    if (received_) return;
    const weft::Error error("this memory never came: setup() failed or did not run", weft::ErrorCode::Aborted);
    memory_.set_exception(std::make_exception_ptr(error));
  }

  std::shared_future<RegisteredMemory> future() { return memory_.get_future(); }

  void endSetup(std::shared_ptr<BaseBootstrap> bootstrap) override {
    std::vector<char> message;
    bootstrap->recv(message, remoteRank_, tag_);
    memory_.set_value(RegisteredMemory::deserialize(message));
    received_ = true;
  }

 private:
  int remoteRank_;
  int tag_;
  std::promise<RegisteredMemory> memory_;
  bool received_ = false;
};

}  // namespace

std::unique_ptr<UniqueId> getUniqueId() {
  return std::make_unique<UniqueId>(std::bit_cast<UniqueId>(weft::TcpBootstrap::createUniqueId()));
}

void BaseBootstrap::send(const std::vector<char>& data, int peer, int tag) { bridgeTo(this).send(data, peer, tag); }

void BaseBootstrap::recv(std::vector<char>& data, int peer, int tag) { bridgeTo(this).recv(data, peer, tag); }

Bootstrap::Bootstrap(int rank, int nRanks) : core_(rank, nRanks) {}

UniqueId Bootstrap::createUniqueId() { return uniqueId_ = *mscclpp::getUniqueId(); }

void Bootstrap::initialize(UniqueId uniqueId) {
  core_.initialize(std::bit_cast<weft::UniqueId>(uniqueId));
  uniqueId_ = uniqueId;
}

void Bootstrap::initialize(const std::string& ipPort) { core_.initialize(ipPort); }

int Bootstrap::getRank() { return core_.getRank(); }

int Bootstrap::getNranks() { return core_.getNranks(); }

void Bootstrap::send(void* data, int size, int peer, int tag) { core_.send(data, size, peer, tag); }

void Bootstrap::recv(void* data, int size, int peer, int tag) { core_.recv(data, size, peer, tag); }

void Bootstrap::allGather(void* allData, int size) { core_.allGather(allData, size); }

void Bootstrap::barrier() { core_.barrier(); }

int getIBDeviceCount() { return weft::getIBDeviceCount(); }

std::string getIBDeviceName(Transport transport) { return weft::getIBDeviceName(toCore(transport)); }

Transport getIBTransportByDeviceName(const std::string& name) {
  return static_cast<Transport>(weft::getIBTransportByDeviceName(name));
}

TransportFlags RegisteredMemory::transports() const {
  TransportFlags flags;
  for (int index = 0; index < static_cast<int>(Transport::NumTransports); ++index) {
    if (const auto each = static_cast<Transport>(index); core_.transports().has(toCore(each))) flags |= each;
  }
  return flags;
}

// The rank goes last, so that the core still knows the message for a memory when it meets the wrong call.
std::vector<char> RegisteredMemory::serialize() const {
  return weft::detail::Writer().putRaw(core_.serialize()).put(rank_).take();
}

RegisteredMemory RegisteredMemory::deserialize(const std::vector<char>& data) {
  weft::detail::Reader reader(data, "a memory's descriptor");
  const weft::detail::ByteView sealed = reader.getRaw(data.size() - std::min(data.size(), sizeof rank_));
  const int rank = reader.get<int>();
  return {weft::RegisteredMemory::deserialize({sealed.begin(), sealed.end()}), rank};
}

// NOLINTBEGIN(performance-unnecessary-value-param): subclasses override these signatures
void Setuppable::beginSetup(std::shared_ptr<BaseBootstrap> /*bootstrap*/) {}

void Setuppable::endSetup(std::shared_ptr<BaseBootstrap> /*bootstrap*/) {}
// NOLINTEND(performance-unnecessary-value-param)

Communicator::Communicator(std::shared_ptr<BaseBootstrap> bootstrap)
    : bootstrap_(std::move(bootstrap)), core_(std::make_shared<BootstrapBridge>(bootstrap_)) {}

RegisteredMemory Communicator::registerMemory(void* ptr, size_t size, TransportFlags transports) {
  return {core_.registerMemory(ptr, size, toCore(transports)), bootstrap_->getRank()};
}

void Communicator::sendMemoryOnSetup(const RegisteredMemory& memory, int remoteRank, int tag) {
  weft::detail::checkRank(remoteRank, bootstrap_->getNranks());
  addSetup(std::make_shared<Step>([=, this] {
    bootstrap_->send(memory.serialize(), remoteRank, tag);
    return nullptr;
  }));
}

NonblockingFuture<RegisteredMemory> Communicator::recvMemoryOnSetup(int remoteRank, int tag) {
  weft::detail::checkRank(remoteRank, bootstrap_->getNranks());
  const auto receipt = std::make_shared<Receipt>(remoteRank, tag);
  addSetup(receipt);
  return receipt->future();
}

std::shared_ptr<Connection> Communicator::connectOnSetup(int remoteRank, int tag, Transport transport) {
  weft::detail::checkRank(remoteRank, bootstrap_->getNranks());
  // Made now, so that it takes the current device and an unusable transport fails where it was asked for.
  const weft::Endpoint local = core_.context()->createEndpoint(transportOfEndpoint(transport));
  auto connection = std::make_shared<CoreConnection>(remoteRank, tag, transport);
  addSetup(std::make_shared<Step>([=, this] {
    return [connection, future = core_.connect(local, remoteRank, tag)] { connection->connect(future.get()); };
  }));
  return connection;
}

void Communicator::addSetup(std::shared_ptr<Setuppable> step) {
  if (!step) throwInvalid("addSetup needs a Setuppable, and this one is null");
  steps_.push_back(std::move(step));
}

void Communicator::setup() {
  const auto steps = std::exchange(steps_, {});
  for (const auto& step : steps) step->beginSetup(bootstrap_);
  for (const auto& step : steps) step->endSetup(bootstrap_);
}

}  // namespace mscclpp::inline v0_1
