#include "base/errors.hpp"
#include "base/settings.hpp"
#include "bootstrap/mesh.hpp"
#include "core/connection_state.hpp"

namespace weft {

namespace detail {

/// Pairs the i-th message of a peer and tag with the i-th call that expected one, whichever call asks for its message
/// first. It calls the bootstrap only from the thread that asks.
class Inbox {
 public:
  using Key = std::pair<int, int>;

  /// The calls that wait for messages of one peer and tag.
  struct Queue {
    Key key;
    std::mutex receiving;
    /// Weak, so that the message of a future that was dropped unread is dropped too.
    std::deque<std::weak_ptr<std::optional<Bytes>>> waiting;
  };

  /// A call's place in its queue.
  struct Ticket {
    std::shared_ptr<Queue> queue;
    std::shared_ptr<std::optional<Bytes>> message;
  };

  explicit Inbox(std::shared_ptr<Bootstrap> bootstrap) : bootstrap_(std::move(bootstrap)) {}

  Ticket expect(int peer, int tag);
  /// Waits for the ticket's message, and keeps those before it for their own tickets.
  Bytes take(const Ticket& ticket);

 private:
  std::shared_ptr<Bootstrap> bootstrap_;
  std::mutex mutex_;  ///< Guards the queues; never held while receiving.
  std::map<Key, std::shared_ptr<Queue>> queues_;
};

Inbox::Ticket Inbox::expect(int peer, int tag) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Queue>& queue = queues_[{peer, tag}];
  if (!queue) {
    queue = std::make_shared<Queue>();
    queue->key = {peer, tag};
  }
  Ticket ticket{queue, std::make_shared<std::optional<Bytes>>()};
  queue->waiting.push_back(ticket.message);
  return ticket;
}

Bytes Inbox::take(const Ticket& ticket) {
  Queue& queue = *ticket.queue;
  std::optional<Bytes>& wanted = *ticket.message;
  const std::scoped_lock receiving(queue.receiving);
  while (!wanted) {
    Bytes message;
    bootstrap_->recv(message, queue.key.first, queue.key.second);

    const std::scoped_lock lock(mutex_);
    if (const auto slot = queue.waiting.front().lock()) *slot = std::move(message);
    queue.waiting.pop_front();
    if (queue.waiting.empty()) queues_.erase(queue.key);
  }
  return std::move(*wanted);
}

struct CommunicatorState {
  CommunicatorState(std::shared_ptr<Bootstrap> bootstrap, std::shared_ptr<Context> context,
                    std::shared_ptr<FaultDomain> domain)
      : bootstrap(std::move(bootstrap)), context(std::move(context)), domain(std::move(domain)) {}

  std::shared_ptr<Bootstrap> bootstrap;
  std::shared_ptr<Context> context;
  std::shared_ptr<FaultDomain> domain;
  Inbox inbox{bootstrap};
};

}  // namespace detail

namespace {

using detail::Bytes;
using detail::Descriptor;
using State = std::shared_ptr<detail::CommunicatorState>;

const State& inside(const Communicator& communicator) { return stateOf(communicator, "Communicator"); }

State makeState(std::shared_ptr<Bootstrap> bootstrap, std::shared_ptr<Context> context) {
  if (!bootstrap) detail::throwInvalid("a communicator needs a bootstrap, and this one is null");
  if (!context) context = Context::create();
  const detail::RankNames names = detail::namesOf(*bootstrap);
  auto domain =
      std::make_shared<detail::FaultDomain>(detail::DomainOptions{.ownName = names.of(bootstrap->getRank()),
                                                                  .timeout = detail::settings::kTimeout.seconds(),
                                                                  .rank = bootstrap->getRank(),
                                                                  .names = names});
  return std::make_shared<detail::CommunicatorState>(std::move(bootstrap), std::move(context), std::move(domain));
}

void checkCall(const State& state, int remoteRank) {
  state->domain->check();
  detail::checkRank(remoteRank, state->bootstrap->getNranks());
}

const char* callThatSends(std::optional<Descriptor> type) {
  if (type == Descriptor::Endpoint) return "connect";
  if (type == Descriptor::SemaphoreStub) return "buildSemaphore";
  if (type == Descriptor::Refusal) return "recvMemory";
  return type == Descriptor::Memory ? "sendMemory" : "the bootstrap's send";
}

/// Lets an abort end this thread's wait on one of Weft's bootstraps. That fails on all ranks, since the message that
/// was awaited would otherwise go to a later call.
class SetUpWait final : InterruptCheck {
 public:
  explicit SetUpWait(const State& state) : state_(state) {}

 private:
  bool isInterruptRequested() noexcept override {
    const auto* own = dynamic_cast<const TcpBootstrap*>(state_->bootstrap.get());
    const std::optional<detail::Fault> fault = state_->domain->peekFault();
    if (own != nullptr && fault && fault->code == ErrorCode::Aborted) meshOf(*own)->cancel(*fault);
    poll();
    return isInterrupted();
  }

  const State& state_;
};

Bytes awaitMessage(const State& state, const detail::Inbox::Ticket& ticket) {
  const SetUpWait wait(state);
  return state->inbox.take(ticket);
}

/// A future that turns the call's message into its value, on the thread that first reads it.
template <class Finish>
auto receiveLater(const State& state, int remoteRank, int tag, Descriptor expected, Finish finish) {
  auto receive = [state = detail::ProcessBound<detail::CommunicatorState>(state), remoteRank, tag, expected,
                  ticket = state->inbox.expect(remoteRank, tag), finish = std::move(finish)] {
    const Bytes message = awaitMessage(state.shared(), ticket);
    if (const std::optional<Descriptor> type = detail::typeOfSealed(message); type != expected) {
      // The peer's call waits for an answer that recvMemory would never send.
      if (expected == Descriptor::Memory && (type == Descriptor::Endpoint || type == Descriptor::SemaphoreStub)) {
        state->bootstrap->send(seal(Descriptor::Refusal, {}), remoteRank, tag);
      }
      detail::throwInvalid("rank {} called {} with tag {}, but that met rank {}'s {}", state->bootstrap->getRank(),
                           expected == Descriptor::Memory ? "recvMemory" : callThatSends(expected), tag, remoteRank,
                           callThatSends(type));
    }
    return finish(message);
  };
  // A future keeps its function for life, so the function gives up what it holds when it runs.
  return std::async(std::launch::deferred,
                    [once = std::make_unique<decltype(receive)>(std::move(receive))]() mutable {
                      return (*std::exchange(once, nullptr))();
                    })
      .share();
}

const detail::ConnectionState& ownConnection(const State& state, const Connection& connection) {
  const detail::ConnectionState& found = detail::inside(connection);
  if (&found.peer.domain() != state->domain.get()) {
    detail::throwInvalid("this communicator did not make that connection");
  }
  return found;
}

}  // namespace

Communicator detail::makeCommunicator(std::shared_ptr<Bootstrap> bootstrap, std::shared_ptr<FaultDomain> domain) {
  return Communicator(
      Handle(std::make_shared<CommunicatorState>(std::move(bootstrap), Context::create(), std::move(domain))));
}

Communicator::Communicator(std::shared_ptr<Bootstrap> bootstrap, std::shared_ptr<Context> context)
    : Handle(makeState(std::move(bootstrap), std::move(context))) {}

std::shared_ptr<Bootstrap> Communicator::bootstrap() const { return inside(*this)->bootstrap; }

std::shared_ptr<Context> Communicator::context() const { return inside(*this)->context; }

void Communicator::check() const { inside(*this)->domain->check(); }

void Communicator::abort() const { inside(*this)->domain->abort("the communicator"); }

RegisteredMemory Communicator::registerMemory(void* ptr, size_t size, TransportFlags transports) {
  return context()->registerMemory(ptr, size, transports);
}

void Communicator::sendMemory(const RegisteredMemory& memory, int remoteRank, int tag) {
  checkCall(inside(*this), remoteRank);
  bootstrap()->send(memory.serialize(), remoteRank, tag);
}

std::shared_future<RegisteredMemory> Communicator::recvMemory(int remoteRank, int tag) {
  checkCall(inside(*this), remoteRank);
  return receiveLater(inside(*this), remoteRank, tag, Descriptor::Memory, RegisteredMemory::deserialize);
}

std::shared_future<Connection> Communicator::connect(const Endpoint& local, int remoteRank, int tag) {
  const State& state = inside(*this);
  checkCall(state, remoteRank);
  state->bootstrap->send(local.serialize(), remoteRank, tag);
  const detail::ConnectionRole role{state->domain, state->domain->names().of(remoteRank), remoteRank, tag};
  return receiveLater(
      state, remoteRank, tag, Descriptor::Endpoint, [context = context(), local, role](const Bytes& sent) {
        return Connection(std::make_shared<detail::ConnectionState>(context, local, Endpoint::deserialize(sent), role));
      });
}

std::shared_future<Connection> Communicator::connect(const EndpointConfig& config, int remoteRank, int tag) {
  const bool oneHost = bootstrap()->getNranksPerNode() == bootstrap()->getNranks();
  const detail::Reach reach = oneHost ? detail::Reach::ThisHost : detail::Reach::AnyHost;
  return connect(makeEndpoint(config, reach), remoteRank, tag);
}

std::shared_future<Semaphore> Communicator::buildSemaphore(const Connection& connection, int remoteRank, int tag) {
  const State& state = inside(*this);
  checkCall(state, remoteRank);
  const SemaphoreStub local(connection);
  state->bootstrap->send(local.serialize(), remoteRank, tag);
  return receiveLater(state, remoteRank, tag, Descriptor::SemaphoreStub,
                      [local, device = connection.localDevice()](const Bytes& sent) {
                        return Semaphore(local, detail::readStub(sent, device));
                      });
}

int Communicator::remoteRankOf(const Connection& connection) const {
  return ownConnection(inside(*this), connection).remoteRank;
}

int Communicator::tagOf(const Connection& connection) const { return ownConnection(inside(*this), connection).tag; }

}  // namespace weft
