#include "base/log.hpp"
#include "base/settings.hpp"
#include "channel/nic_ports.hpp"
#include "channel/port_queue.hpp"
#include "channel/proxy_thread.hpp"

namespace weft {

using detail::inside;

namespace detail {

namespace {

/// Null if `device` cannot load and store there. The proxy then does its transfers.
char* tryAddress(const RegisteredMemory& memory, Device device) {
  return inside(memory).isAddressableBy(device) ? inside(memory).addressFor(device, "a port channel's memory")
                                                : nullptr;
}

}  // namespace

struct ProxyServiceState {
  explicit ProxyServiceState(int fifoSize) : fifoSize(checkRingSize(fifoSize)) {}

  PortQueue& queueOf(const Connection& connection) {
    const std::scoped_lock adding(addingMutex);
    PortQueue*& known = queuesByConnection[&inside(connection)];
    if (known != nullptr) return *known;
    auto made = std::make_unique<PortQueue>(connection, tables, fifoSize);
    if (!crossesHosts(connection.transport())) grantAccess(connection.localDevice());
    known = made.get();
    const std::scoped_lock lock(listMutex);
    queueCount = queues.size() + 1;
    return *queues.emplace_back(std::move(made));
  }

  /// To all memories, now and later. On the caller's thread, since the driver may wait for running kernels, which may
  /// wait for the proxy. Under `addingMutex`.
  void grantAccess(Device device) {
    if (!isGpu(device) || !gpusWithAccess.insert(device.id).second) return;
    for (MemoryId id = 0; id < tables.memories.next(0); ++id) tryAddress(tables.memories.at(id), device);
  }

  /// Under `addingMutex`.
  NicPorts& nicPortsOf(const Connection& connection) {
    NicPorts*& known = nicPortsByConnection[&inside(connection)];
    if (known != nullptr) return *known;
    auto made = std::make_unique<NicPorts>(connection);
    made->catchUp(tables);
    known = made.get();
    const std::scoped_lock lock(listMutex);
    return *nicPorts.emplace_back(std::move(made));
  }

  std::vector<ConnectionState*> listConnections() {
    const std::scoped_lock lock(listMutex);
    std::vector<ConnectionState*> listed;
    listed.reserve(queues.size() + nicPorts.size());
    for (const auto& queue : queues) listed.push_back(&queue->connection());
    for (const auto& ports : nicPorts) listed.push_back(&ports->connection());
    return listed;
  }

  std::vector<PortQueue*> listQueues() {
    const std::scoped_lock lock(listMutex);
    std::vector<PortQueue*> listed;
    listed.reserve(queues.size());
    for (const auto& queue : queues) listed.push_back(queue.get());
    return listed;
  }

  const uint64_t fifoSize;
  const bool mayBypass = settings::kProxyBypass.flag();
  PortTables tables;

  std::mutex addingMutex;  ///< Held while allocating, so the proxy never takes it.
  std::unordered_map<const ConnectionState*, PortQueue*> queuesByConnection;
  std::unordered_map<const ConnectionState*, NicPorts*> nicPortsByConnection;
  std::set<int> gpusWithAccess;

  std::mutex listMutex;
  std::vector<std::unique_ptr<PortQueue>> queues;
  std::vector<std::unique_ptr<NicPorts>> nicPorts;  ///< For the connections that need no queue.
  std::atomic<size_t> queueCount = 0;               ///< Only saves taking the mutex.
};

namespace {

/// Gives each connection's queue its turn.
class PortWork final : public ProxyThread::Work {
 public:
  explicit PortWork(ProxyServiceState& state) : state_(state) {}

  void begin() override { goals_.reset(); }

  Turn takeTurn() override {
    if (queues_.size() != state_.queueCount) queues_ = state_.listQueues();
    bool busy = false;
    for (PortQueue* queue : queues_) busy = queue->advance() || busy;
    if (goals_) std::erase_if(*goals_, isOver);
    if (goals_ && goals_->empty()) return Turn::Finished;
    return busy ? Turn::Busy : Turn::Idle;
  }

  void windDown() override {
    goals_.emplace();
    for (PortQueue* queue : state_.listQueues()) {
      goals_->push_back({queue, queue->requests().made(), Deadline(queue->connection().timeout())});
    }
  }

 private:
  struct Goal {
    PortQueue* queue;
    uint64_t end;
    Deadline deadline;
  };

  static bool isOver(const Goal& goal) {
    if (goal.queue->requests().completed() >= goal.end) return true;
    const ConnectionState& connection = goal.queue->connection();
    FaultDomain& domain = connection.peer.domain();
    if (goal.deadline.passed()) {
      domain.raise({ErrorCode::Timeout,
                    text("{}'s proxy was stopped, and its requests to {} did not finish within {} s",
                         domain.options().ownName, connection.peer.name(), toSeconds(goal.deadline.limit()))});
    }
    if (!domain.hasFault()) return false;
    connection.carrier().stop();
    return true;
  }

  ProxyServiceState& state_;
  std::vector<PortQueue*> queues_;
  std::optional<std::vector<Goal>> goals_;  ///< While stopping.
};

}  // namespace

}  // namespace detail

ProxyService::ProxyService(int fifoSize)
    : state_(std::make_shared<detail::ProxyServiceState>(fifoSize)),
      thread_(std::make_shared<detail::ProxyThread>(std::make_unique<detail::PortWork>(*state_.shared()))) {}

ProxyService::~ProxyService() {
  if (!state_.isInherited()) ProxyService::stopProxy();
}

SemaphoreId ProxyService::buildAndAddSemaphore(Communicator& communicator, const Connection& connection) {
  return addSemaphore(std::make_shared<Host2DeviceSemaphore>(communicator, connection));
}

SemaphoreId ProxyService::addSemaphore(const Semaphore& semaphore) {
  return addSemaphore(std::make_shared<Host2DeviceSemaphore>(semaphore));
}

SemaphoreId ProxyService::addSemaphore(std::shared_ptr<Host2DeviceSemaphore> semaphore) {
  if (!semaphore) detail::throwInvalid("the semaphore for the proxy is null");
  if (inside(semaphore->connection()).carrier().devicePosting() != nullptr) {
    const std::scoped_lock adding(state_->addingMutex);
    state_->nicPortsOf(semaphore->connection());
  } else {
    state_->queueOf(semaphore->connection());
    if (state_->mayBypass && !detail::crossesHosts(semaphore->connection().transport())) {
      inside(semaphore->semaphore()).countsInTwoWords = true;
    }
  }
  return state_->tables.semaphores.add(std::move(semaphore));
}

MemoryId ProxyService::addMemory(RegisteredMemory memory) {
  inside(memory);  // An empty one is an error now, not when a kernel names it.
  const std::scoped_lock adding(state_->addingMutex);
  for (const int gpu : state_->gpusWithAccess) detail::tryAddress(memory, {DeviceType::GPU, gpu});
  const MemoryId id = state_->tables.memories.add(std::move(memory));
  for (const auto& ports : state_->nicPorts) ports->catchUp(state_->tables);
  return id;
}

MemoryId ProxyService::nextMemoryId(uint32_t count) const { return state_->tables.memories.next(count); }

std::shared_ptr<Host2DeviceSemaphore> ProxyService::semaphore(SemaphoreId id) const {
  return state_->tables.semaphores.at(id);
}

BasePortChannel ProxyService::basePortChannel(SemaphoreId id) {
  const std::shared_ptr<Host2DeviceSemaphore> chosen = semaphore(id);
  const Connection& connection = chosen->connection();
  connection.check();
  BasePortChannelDeviceHandle handle(id, chosen->deviceHandle(), {});
  if (inside(connection).carrier().devicePosting() != nullptr) {
    const std::scoped_lock adding(state_->addingMutex);
    handle.fifo_.watch = handle.semaphore_.watch_;
    handle.nic_ = state_->nicPortsOf(connection).portFor(id, chosen->semaphore());
    return {handle, chosen, state_.shared()};
  }
  inside(connection)
      .prepare({.verb = detail::Verb::Store, .remote = &inside(chosen->semaphore().remoteMemory()), .isSignal = true});
  if (state_->mayBypass && !detail::crossesHosts(connection.transport()) &&
      detail::tryAddress(chosen->semaphore().remoteMemory(), connection.localDevice()) != nullptr &&
      inside(chosen->semaphore()).sentSignals() == nullptr) {
    handle.outbound_ = inside(chosen->semaphore()).outbound();
    inside(connection).allowBypass();
  }
  handle.fifo_ = state_->queueOf(connection).fifoHandle();
  return {handle, chosen, state_.shared()};
}

PortChannel ProxyService::portChannel(SemaphoreId id, MemoryId dst, MemoryId src) {
  const BasePortChannel base = basePortChannel(id);
  PortChannelDeviceHandle handle(base.deviceHandle(), dst, src);
  // Ids from `nextMemoryId` may get their memories later. The proxy then does all the work.
  if (std::max(dst, src) >= nextMemoryId(0)) return {base, handle};

  const Connection& connection = semaphore(id)->connection();
  const RegisteredMemory& remote = state_->tables.memories.at(dst);
  const RegisteredMemory& local = state_->tables.memories.at(src);
  const detail::Operation put{detail::Verb::Write, &inside(remote), &inside(local)};
  inside(connection).validate(put);
  if (handle.nic_ != nullptr) {
    const std::scoped_lock adding(state_->addingMutex);
    state_->nicPortsOf(connection).requireReach(dst, src, state_->tables);
    return {base, handle};
  }
  inside(connection).prepare(put);
  handle.remoteBytes_ = remote.size();
  handle.localBytes_ = local.size();
  // Private memory of another thread may be freed once its owner drops it, which only the proxy checks.
  if (handle.outbound_ != nullptr && !inside(remote).isPrivate()) {
    handle.remote_ = detail::tryAddress(remote, connection.localDevice());
  }
  if (handle.remote_ != nullptr || detail::crossesHosts(connection.transport())) {
    handle.local_ = detail::tryAddress(local, connection.localDevice());
  }
  return {base, handle};
}

void ProxyService::startProxy(bool blocking) { thread_->start(blocking); }

void ProxyService::stopProxy() {
  thread_->stop();
  for (detail::ConnectionState* connection : state_->listConnections()) connection->finishDevicePosts();
}

void ProxyService::abort() {
  const std::vector<detail::ConnectionState*> connections = state_->listConnections();
  for (const detail::ConnectionState* connection : connections) {
    detail::FaultDomain& domain = connection->peer.domain();
    domain.raise({ErrorCode::Aborted, detail::text("{} aborted its proxy", domain.options().ownName)});
  }
  // Only now: a carrier may be stuck in the driver until a kernel ends, which waits on any of the connections.
  for (const detail::ConnectionState* connection : connections) connection->carrier().stop();
  thread_->stop();
}

void ProxyService::check() const {
  for (detail::ConnectionState* connection : state_->listConnections()) connection->check();
}

}  // namespace weft
