#include "gpu_calls.hpp"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

namespace weft::pytorch {

namespace {

c10::Stream currentStream(c10::Device device) { return c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(device); }
Stream handleOf(c10::Stream stream) { return static_cast<Stream>(stream.native_handle()); }

/// Streams that no group is using. They are never destroyed, since PyTorch's allocator may still name them. Its own
/// pool would give a receive and a send the same stream once 32 are in use.
class SpareStreams {
 public:
  static SpareStreams& get() {
    static auto& spare = *new SpareStreams;
    return spare;
  }

  c10::Stream take(c10::Device device) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = streams_.extract(device.index())) return found.mapped();
    // The id of a stream from outside PyTorch is its handle.
    const Stream handle = createStream(device.index());
    const c10::Stream stream(c10::Stream::UNSAFE, device, reinterpret_cast<c10::StreamId>(handle));
    if (handleOf(stream) != handle) refuse("this PyTorch takes no stream of Weft's");
    return stream;
  }
  void add(c10::Stream stream) {
    const std::scoped_lock lock(mutex_);
    streams_.emplace(stream.device_index(), stream);
  }

 private:
  std::mutex mutex_;
  std::multimap<c10::DeviceIndex, c10::Stream> streams_;
};

/// This rank and one peer of a group's bootstrap, or this rank alone.
class PairBootstrap final : public Bootstrap {
 public:
  PairBootstrap(std::shared_ptr<TcpBootstrap> group, int peer) : group_(std::move(group)), peer_(peer) {}

  int getRank() const override { return group_->getRank() > peer_ ? 1 : 0; }
  int getNranks() const override { return group_->getRank() == peer_ ? 1 : 2; }
  int getNranksPerNode() const override { return 1; }
  void send(void* data, int size, int /*peer*/, int /*tag*/) override { group_->send(data, size, peer_, kPairTag); }
  void recv(void* data, int size, int /*peer*/, int /*tag*/) override { group_->recv(data, size, peer_, kPairTag); }
  void allGather(void* allData, int size) override {
    const auto partOf = [&](ptrdiff_t rank) { return static_cast<char*>(allData) + rank * size; };
    send(partOf(getRank()), size, 0, 0);
    recv(partOf(getNranks() - 1 - getRank()), size, 0, 0);
  }
  void barrier() override { allGather(nullptr, 0); }

 private:
  const std::shared_ptr<TcpBootstrap> group_;
  const int peer_;
};

/// Collective. The ranks that have this one among their `peers`.
std::set<int> findRanksThatName(Bootstrap& bootstrap, const std::vector<int>& peers) {
  const ptrdiff_t ranks = bootstrap.getNranks();
  std::vector<int> counts(ranks);
  counts[bootstrap.getRank()] = static_cast<int>(peers.size());
  bootstrap.allGather(counts.data(), sizeof(int));
  const ptrdiff_t most = std::ranges::max(counts);
  if (most == 0) return {};
  std::vector<int> all(ranks * most, -1);
  std::ranges::copy(peers, all.begin() + bootstrap.getRank() * most);
  bootstrap.allGather(all.data(), static_cast<int>(most * sizeof(int)));
  std::set<int> found;
  for (ptrdiff_t index = 0; index < std::ssize(all); ++index) {
    if (all[index] == bootstrap.getRank()) found.insert(static_cast<int>(index / most));
  }
  return found;
}

}  // namespace

void GpuCalls::admit(c10::Device device) {
  if (!device.is_cuda()) refuse("Weft takes CPU and CUDA tensors, and this one is on ", device);
  if (device != device_.value_or(device))
    refuse("this rank of the group is on ", *device_, ", and the tensor is on ", device);
  device_ = device;
}

void GpuCalls::connect(c10::Device device) {
  const std::scoped_lock lock(mutex_);
  admit(device);
  groupRoute();
}

GpuCalls::Route& GpuCalls::groupRoute() {
  if (hasGroupTeam_) return group_;
  if (group_.failure) std::rethrow_exception(group_.failure);
  try {
    Interruptible::run(teams_.get(), {}, [this] {
      const std::shared_ptr<TcpBootstrap> bootstrap = teams_->cpu().bootstrap();
      std::vector<int> peers;
      peers.reserve(pairs_.size());
      for (const auto& [peer, route] : pairs_) peers.push_back(peer);
      earlyPeers_ = findRanksThatName(*bootstrap, peers);
      TeamOptions options = teams_->options();
      options.device = {DeviceType::GPU, device_.value().index()};
      group_.team = teams_->add(Team(bootstrap, options));
    });
  } catch (const Error&) {
    group_.failure = std::current_exception();
    throw;
  }
  hasGroupTeam_ = true;
  return group_;
}

GpuCalls::Route& GpuCalls::routeTo(int peer) {
  if (const auto found = pairs_.find(peer); found != pairs_.end()) return found->second;
  if (hasGroupTeam_ && !earlyPeers_.contains(peer)) return group_;
  Route& route = pairs_[peer];
  // Forming waits for the peer, and an `isend` may not.
  route.queue.post([this, &route, peer, device = device_.value()] {
    try {
      c10::impl::VirtualGuardImpl(c10::kCUDA).setDevice(device);  // Or this thread would make a context on GPU 0.
      TeamOptions options = teams_->options();
      options.device = {DeviceType::GPU, device.index()};
      options.isOnlyForMessages = true;
      route.team = teams_->add(Team(std::make_shared<PairBootstrap>(teams_->cpu().bootstrap(), peer), options));
    } catch (const std::exception&) {
      route.failure = std::current_exception();
    }
  });
  return route;
}

c10::Stream GpuCalls::streamFor(int key) {
  if (const auto found = streams_.find(key); found != streams_.end()) return found->second;
  return streams_.emplace(key, SpareStreams::get().take(device_.value())).first->second;
}

Team GpuCalls::teamOf(const Route& route) const {
  if (route.failure) std::rethrow_exception(route.failure);
  return teams_->at(route.team);
}

void GpuCalls::addMessage(Calls& calls, const Route& route, const Message& message) const {
  const int peer = &route == &group_ ? message.peer : message.peer > teams_->rank() ? 1 : 0;
  if (message.sends) return calls.send(message.tensor, peer);
  calls.recv(message.tensor, peer);
}

void GpuCalls::launch(GpuWork& work, const Route& route, const Job& job) {
  Calls calls(teamOf(route), handleOf(work.stream()));
  const c10::StreamGuard inStream(work.stream());
  work.beginLaunch(route.team);
  job(calls);
  try {
    calls.start();
  } catch (const Error&) {
    teams_->checkGpu();  // Notes that the fault has been thrown, if that is what this is.
    throw;
  }
  calls.copyBack();
  work.endLaunch();
}

WorkPointer GpuCalls::runCollective(Operation operation, const Job& job) {
  const c10::Device device = (operation.inputs.empty() ? operation.outputs : operation.inputs).front().device();
  std::unique_lock lock(mutex_);
  admit(device);
  Route& route = groupRoute();
  const c10::Stream callers = latestCallers_.emplace(currentStream(device));
  const c10::Stream stream = operation.isAsync ? streamFor(kCollectives) : callers;
  lock.unlock();
  auto work = c10::make_intrusive<GpuWork>(teams_, resources_, std::move(operation), callers, stream);
  // Nothing is ever posted to this queue.
  route.queue.tryRun([&] { launch(*work, route, [&job](Calls& calls) { calls.addCollective(job); }); });
  work->complete();
  return work;
}

WorkPointer GpuCalls::runMessage(Operation operation, const Message& message) {
  std::unique_lock lock(mutex_);
  admit(message.tensor.device());
  Route& route = routeTo(message.peer);
  const c10::Stream stream = streamFor(keyOf(message));
  lock.unlock();
  if (message.sends) route.hasSent = true;
  auto work =
      c10::make_intrusive<GpuWork>(teams_, resources_, std::move(operation), currentStream(stream.device()), stream);
  const auto start = [this, &route, work, message] {
    launch(*work, route, [&](Calls& calls) { addMessage(calls, route, message); });
  };
  if (route.queue.tryRun(start)) {
    work->complete();
  } else {
    route.queue.post([work, start] { work->completeAfter(start); });
  }
  return work;
}

void GpuCalls::runBatch(const std::vector<Message>& messages, BatchWork& batch) {
  struct Part {
    int key;
    Operation operation{c10d::OpType::COALESCED, nullptr, {}, {}};
    std::vector<Message> messages{};
    c10::intrusive_ptr<GpuWork> work{};
    std::optional<Calls> calls{};
  };

  // While this is held, no other call finds a route.
  const std::scoped_lock lock(mutex_);
  std::map<Route*, Part> parts;
  for (const Message& message : messages) {
    admit(message.tensor.device());
    Route& route = routeTo(message.peer);
    Part& part =
        parts.try_emplace(&route, &route == &group_ ? kCollectives : keyOf({{}, message.peer, true})).first->second;
    (message.sends ? part.operation.inputs : part.operation.outputs).push_back(message.tensor);
    part.messages.push_back(message);
  }
  Interruptible::run(teams_.get(), {}, [&] {
    for (const auto& [route, part] : parts)
      Interruptible::pollUntil([&queue = route->queue] { return queue.isIdle(); });
  });

  // The kernels of several teams are launched back to back. Streams may share a hardware queue, where anything that
  // waits for one kernel would hold up the next.
  for (auto& [route, part] : parts) {
    const c10::Stream stream = streamFor(part.key);
    part.work = c10::make_intrusive<GpuWork>(teams_, resources_, std::move(part.operation),
                                             currentStream(stream.device()), stream);
    const c10::StreamGuard inStream(stream);
    part.work->beginLaunch(route->team);
    part.calls.emplace(teamOf(*route), handleOf(stream));
    for (const Message& message : part.messages) addMessage(*part.calls, *route, message);
  }
  for (auto& [route, part] : parts) route->queue.tryRun([&calls = part.calls.value()] { calls.start(); });
  for (auto& [route, part] : parts) {
    const c10::StreamGuard inStream(part.work->stream());
    part.calls.value().copyBack();
    part.work->endLaunch();
    part.work->complete();
    batch.add(part.work);
  }
}

void GpuCalls::drain(Milliseconds limit) {
  if (!hasGroupTeam_) return;
  std::unique_lock lock(mutex_);
  const std::array streams{streamFor(kCollectives), currentStream(device_.value())};
  lock.unlock();
  Interruptible::run(teams_.get(), limit, [&] {
    for (const c10::Stream stream : streams) {
      c10::Event end(c10::kCUDA);
      end.record(stream);
      Interruptible::pollUntil([&] {
        if (end.query() || teams_->gpuFault()) return true;
        Teams::checkHeldStreams();
        return false;
      });
    }
  });
  teams_->checkGpu();
}

bool GpuCalls::isForming() {
  const std::scoped_lock lock(mutex_);
  return !std::ranges::all_of(pairs_, [](const auto& each) { return each.second.queue.isIdle(); });
}

bool GpuCalls::isSending() {
  const std::scoped_lock lock(mutex_);
  const auto waitsToSend = [](const auto& each) { return each.second.hasSent && !each.second.queue.isIdle(); };
  if (std::ranges::any_of(pairs_, waitsToSend)) return true;
  if (teams_->isGpuIdle()) return false;
  const auto isBusy = [](const auto& each) { return each.first % 2 != 0 && !each.second.query(); };
  return std::ranges::any_of(streams_, isBusy) || (latestCallers_ && !latestCallers_->query());
}

void GpuCalls::close() {
  resources_->close();
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, stream] : std::exchange(streams_, {})) SpareStreams::get().add(stream);
}

void GpuCalls::closeQueues() {
  std::unique_lock lock(mutex_);
  std::vector<Route*> routes;
  routes.reserve(pairs_.size());
  for (auto& [peer, route] : pairs_) routes.push_back(&route);
  lock.unlock();
  for (Route* route : routes) route->queue.close();
}

}  // namespace weft::pytorch
