#include "collective/team_state.hpp"

#include "collective/signature.hpp"
#include "core/state.hpp"

namespace weft::detail {

namespace {

std::shared_ptr<Bootstrap> meetAgain(const Census& census) {
  auto bootstrap = std::make_shared<TcpBootstrap>(census.rank, census.shape.ranks);
  bootstrap->initialize(census.meeting);
  return bootstrap;
}

}  // namespace

TeamState::TeamState(const Census& census)
    : census_(census),
      domain_(std::make_shared<FaultDomain>(
          FaultDomain::Options{text("rank {}", census.rank), census.timeout, describeSignature})),
      bootstrap_(meetAgain(census)),
      communicator_(makeCommunicator(bootstrap_, domain_)) {
  connect();
  executor_ =
      isGpu(census.device) ? makeGpuExecutor(view_, census, *domain_) : makeCpuExecutor(view_, census, *domain_);
  bootstrap_->barrier();  // No kernel may start while a rank on its GPU is still loading them.
}

TeamState::~TeamState() {
  if (executor_->finishLaunches() && executor_->finishReplays()) return;
  abandon(std::make_shared<std::vector<MemoryChannel>>(std::move(channels_)));
}

void TeamState::connect() {
  const int size = census_.shape.ranks;
  const std::vector<RegisteredMemory> scratch =
      Window::exchange(*bootstrap_, census_.device, [this] { return allocateRegistered(sizeof(Scratch)); });

  std::vector<std::shared_future<Connection>> connections(size);
  std::vector<std::shared_future<Semaphore>> semaphores(size);
  const EndpointConfig config(Transport::Auto, census_.device);
  for (int peer = 0; peer < size; ++peer) {
    connections[peer] = communicator_.connect(makeEndpoint(config, Reach::ThisHost), peer);
  }
  for (int peer = 0; peer < size; ++peer)
    semaphores[peer] = communicator_.buildSemaphore(connections[peer].get(), peer);

  view_.rank = census_.rank;
  view_.size = size;
  for (int peer = 0; peer < size; ++peer) {
    const MemoryChannel& channel = channels_.emplace_back(semaphores[peer].get(), scratch[peer], scratch[census_.rank]);
    const MemoryChannelDeviceHandle handle = channel.deviceHandle();
    view_.own = static_cast<Scratch*>(handle.src_);
    view_.faulted = handle.semaphore_.watch_.faulted;
    view_.scratch[peer] = static_cast<Scratch*>(handle.dst_);
    view_.status[peer] = handle.semaphore_.watch_.peer;
  }
}

void TeamState::checkArguments(const void* in, void* out, size_t count, DataType type, ReduceOp op) const {
  if (sizeOf(type) == 0) throwInvalid("{} is not a DataType", static_cast<int>(type));
  if (op < ReduceOp::Sum || op > ReduceOp::Average) throwInvalid("{} is not a ReduceOp", static_cast<int>(op));
  if (count > kMaxCount) throwInvalid("a count of {} is out of range: the limit is 2^44 - 1", count);
  if (count == 0) return;

  const uint64_t bytes = count * sizeOf(type);
  for (const auto& [pointer, role] : {std::pair<const void*, const char*>{in, "the input"}, {out, "the output"}}) {
    if (pointer == nullptr) throwInvalid("{} is a null pointer", role);
    if (!fits(addressOf(pointer), bytes, UINT64_MAX)) throwInvalid("the range of {} wraps around", role);
    executor_->checkBuffer(pointer, bytes, role);
    windows_.checkRange(pointer, bytes, role);
    if (in == out) return;
  }
  if (addressOf(in) < addressOf(out) + bytes && addressOf(out) < addressOf(in) + bytes) {
    throwInvalid("the input and the output overlap; they must be the same or disjoint");
  }
}

void TeamState::allReduce(const void* in, void* out, size_t count, DataType type, ReduceOp op, Stream stream) {
  const uint64_t rejected = rejectedCalls_++;  // Stays counted if this call throws.
  checkArguments(in, out, count, type, op);
  Executor::Request request =
      describe(in, out, count * sizeOf(type), signatureOf(Collective::AllReduce, count, type, op, rejected), type, op);
  request.stream = stream;
  executor_->run(request);
  if (request.call.doomed) check();
  rejectedCalls_ = rejected;
}

Executor::Request TeamState::describe(const void* in, void* out, uint64_t bytes, uint64_t signature, DataType type,
                                      ReduceOp op) const {
  Executor::Request request;
  request.plan = planAllReduce(census_.shape, bytes);
  request.type = type;
  request.stream = nullptr;
  request.call = {static_cast<const char*>(in),
                  static_cast<char*>(out),
                  bytes,
                  signature,
                  Rule::of(type, op, census_.shape.ranks),
                  request.plan.sliceBytes,
                  false,
                  domain_->hasFault()};
  if (request.plan.algorithm == Algorithm::Bulk) place(request.call, request.placement);
  return request;
}

void TeamState::place(const Call& call, Placement& placement) const {
  placement = {};
  const std::shared_ptr<const Window> in = windows_.around(call.in, call.bytes);
  const std::shared_ptr<const Window> out = in ? windows_.around(call.out, call.bytes) : nullptr;
  if (!out) return;
  placement.windows = uint64_t{in->id()} << 32U | out->id();
  placement.inOffset = call.in - in->data();
  placement.outOffset = call.out - out->data();
  for (int rank = 0; rank < census_.shape.ranks; ++rank) {
    placement.inBase[rank] = in->base(rank);
    placement.outBase[rank] = out->base(rank);
  }
}

RegisteredMemory TeamState::allocateRegistered(size_t bytes) {
  const Buffer buffer(census_.device, std::max<size_t>(bytes, 1));  // The registration keeps it.
  return communicator_.registerMemory(buffer.data(), std::max<size_t>(bytes, 1), Transport::Auto);
}

TeamBuffer TeamState::allocate(size_t bytes) {
  return openWindow(bytes, true, [&] { return allocateRegistered(bytes); });
}

TeamBuffer TeamState::registerBuffer(void* pointer, size_t bytes) {
  return openWindow(bytes, false, [&] {
    if (pointer != nullptr && bytes > 0) executor_->checkBuffer(pointer, bytes, "the buffer");
    return communicator_.registerMemory(pointer, bytes, Transport::Auto);
  });
}

TeamBuffer TeamState::openWindow(size_t bytes, bool allocated, const std::function<RegisteredMemory()>& prepare) {
  check();
  Executor::Request meeting =
      describe(nullptr, nullptr, 0, signatureOf(Collective::RegisterBuffer, 0, {}, {}, 0), {}, {});
  executor_->meet(meeting);
  const auto window = std::make_shared<const Window>(windows_.nextId(), census_.rank, census_.device, bytes,
                                                     Window::exchange(*bootstrap_, census_.device, prepare), executor_);
  windows_.add(window, allocated);
  return TeamBuffer(window);
}

}  // namespace weft::detail
