#include <bit>
#include <weft/internal/job_start.hpp>

#include "base/settings.hpp"
#include "bootstrap/launcher.hpp"
#include "platform/device.hpp"
#include "team/calls/arguments.hpp"
#include "team/split_shrink_grow.hpp"

namespace weft {

namespace {

detail::TeamState& teamState(const Team& team) { return *stateOf(team, "Team"); }

std::shared_ptr<detail::TeamState> form(const std::shared_ptr<Bootstrap>& bootstrap, const TeamOptions& options) {
  if (!bootstrap) detail::throwInvalid("a team needs a bootstrap, and this one is null");
  const auto* own = dynamic_cast<const TcpBootstrap*>(bootstrap.get());
  return detail::TeamState::form(detail::linkRanks(*bootstrap, options.name), own != nullptr ? meshOf(*own) : nullptr,
                                 options);
}

void call(const Team& team, const TeamCall& call) { teamState(team).calls().submit({&call, 1}, {.isAsync = false}); }

Team wrap(detail::TeamPointer state) { return state ? Team(detail::Handle(std::move(state))) : Team(); }

TeamOptions onDeviceOf(const Team& team, TeamOptions options) {
  options.device = team.device();
  return options;
}

}  // namespace

Stream createStream(int gpu) { return detail::requireGpu().createStream(detail::resolve({DeviceType::GPU, gpu}).id); }

bool TeamRequest::poll() const { return !hasState() || (*stateOf(*this, "TeamRequest"))(); }
void TeamRequest::wait() const {
  detail::Deadline(detail::kForever).poll([this] { return poll(); });
}

Team Team::fromEnvironment(TeamOptions options) { return detail::formJob(TcpBootstrap::fromEnvironment(), options); }

detail::PlaceInJob detail::placeInLaunch() {
  const Launch launch = Launch::fromEnvironment();
  return {launch.rank, launch.size};
}

std::chrono::nanoseconds detail::defaultTimeout() { return settings::kTimeout.seconds(); }

Team detail::formJob(const std::shared_ptr<Bootstrap>& bootstrap, TeamOptions options) {
  const int index = detail::indexOnHost(*bootstrap);  // On all ranks, whose options may differ.
  detail::Gpu* gpu = detail::isGpu(options.device) ? detail::findGpu() : nullptr;
  if (gpu != nullptr && options.device.id == -1) {
    options.device.id = gpu->chosenDevice().value_or(index % gpu->deviceCount());
  }
  Team team(bootstrap, options);
  if (gpu != nullptr) gpu->makeCurrent(options.device.id);
  return team;
}

Team::Team(const std::shared_ptr<Bootstrap>& bootstrap, TeamOptions options) : Handle(form(bootstrap, options)) {}

int Team::rank() const { return teamState(*this).teamInfo().rank; }

int Team::size() const { return teamState(*this).teamInfo().ranks(); }

const Device& Team::device() const { return teamState(*this).teamInfo().device; }

void Team::check() const { teamState(*this).check(); }

int Team::culprit() const { return teamState(*this).domain().fault().value_or(detail::Fault()).culprit; }

uint64_t Team::id() const { return std::bit_cast<uint32_t>(teamState(*this).links().membership->teamId()); }

const std::string& Team::name() const { return teamState(*this).names().team(); }

std::string Team::describeRank(int rank) const {
  detail::checkRank(rank, size());
  return teamState(*this).names().describe(rank);
}

std::shared_ptr<TcpBootstrap> Team::bootstrap() const { return teamState(*this).links().bootstrap; }

std::chrono::milliseconds Team::timeout() const {
  return std::chrono::ceil<std::chrono::milliseconds>(teamState(*this).domain().timeout());
}
void Team::setTimeout(std::chrono::milliseconds limit) { teamState(*this).setTimeout(limit); }

TeamRequest Team::submit(const TeamCall* calls, size_t count, SubmitOptions options) {
  return teamState(*this).calls().submit({calls, count}, options);
}

TeamRequest Team::mark(Stream stream) const { return teamState(*this).calls().mark(stream); }

void Team::validate(const std::vector<TeamCall>& calls, bool allowsOverlap) const {
  teamState(*this).calls().validate(calls, allowsOverlap);
}

std::string Team::algorithmFor(const TeamCall& call) const {
  const CheckedCall checked{.collective = call.isMessage() ? Collective::Send : call.collective,
                            .bytes = call.count * sizeOf(call.type),
                            .root = call.root,
                            .type = call.type,
                            .op = call.op,
                            .parameter = call.parameter,
                            .arguments = call.arguments};
  if (call.collective == Collective::AllReduceRmsNorm) detail::checkNormShape(checked);
  const detail::TeamState& state = teamState(*this);
  return state.teamInfo().algorithms->choose(state.island().shape(), checked).traits().name;
}

void Team::allReduce(const void* in, void* out, size_t count, DataType type, ReduceOp op, Stream stream) {
  call(*this, {Collective::AllReduce, in, out, count, type, op, 0, stream});
}

void Team::allReduceRmsNorm(const void* in, void* out, size_t tokens, DataType type, const RmsNorm& norm,
                            Stream stream) {
  size_t count = 0;
  if (__builtin_mul_overflow(tokens, norm.hidden, &count)) count = SIZE_MAX;
  call(*this, {.collective = Collective::AllReduceRmsNorm,
               .in = in,
               .out = out,
               .count = count,
               .type = type,
               .stream = stream,
               .arguments = &norm});
}

void Team::reduceScatter(const void* in, void* out, size_t count, DataType type, ReduceOp op, Stream stream) {
  call(*this, {Collective::ReduceScatter, in, out, count, type, op, 0, stream});
}

void Team::reduce(const void* in, void* out, size_t count, DataType type, ReduceOp op, int root, Stream stream) {
  call(*this, {Collective::Reduce, in, out, count, type, op, root, stream});
}

void Team::allGather(const void* in, void* out, size_t count, DataType type, Stream stream) {
  call(*this, {Collective::AllGather, in, out, count, type, {}, 0, stream});
}

void Team::allToAll(const void* in, void* out, size_t count, DataType type, Stream stream) {
  call(*this, {Collective::AllToAll, in, out, count, type, {}, 0, stream});
}

void Team::broadcast(const void* in, void* out, size_t count, DataType type, int root, Stream stream) {
  call(*this, {Collective::Broadcast, in, out, count, type, {}, root, stream});
}

void Team::gather(const void* in, void* out, size_t count, DataType type, int root, Stream stream) {
  call(*this, {Collective::Gather, in, out, count, type, {}, root, stream});
}

void Team::scatter(const void* in, void* out, size_t count, DataType type, int root, Stream stream) {
  call(*this, {Collective::Scatter, in, out, count, type, {}, root, stream});
}

void Team::allToAllV(const void* in, const std::vector<ElementRange>& sent, void* out,
                     const std::vector<ElementRange>& received, DataType type, Stream stream) {
  call(*this, {Collective::AllToAllV, in, out, 0, type, {}, 0, stream, {}, &sent, &received});
}

void Team::barrier(Stream stream) { call(*this, {.collective = Collective::Barrier, .stream = stream}); }

void Team::send(const void* in, size_t count, DataType type, int peer, Stream stream) {
  call(*this, {Collective::Send, in, nullptr, count, type, {}, peer, stream});
}

void Team::recv(void* out, size_t count, DataType type, int peer, Stream stream) {
  call(*this, {Collective::Recv, nullptr, out, count, type, {}, peer, stream});
}

void Team::batch(const std::function<void()>& calls) {
  teamState(*this).calls().batch([&] {
    calls();
    if (isInherited(*this)) detail::throwForked();  // They may have forked.
  });
}

Team Team::split(int color, int key) {
  TeamOptions options = teamState(*this).optionsForChild();
  options.name = {};
  return split(color, key, options);
}

Team Team::split(int color, int key, TeamOptions options) {
  return wrap(splitTeam(teamState(*this), {color, key}, onDeviceOf(*this, options)));
}

Team Team::splitAmong(const std::vector<int>& ranks, int color, int key, TeamOptions options) {
  const bool isRising = std::ranges::adjacent_find(ranks, std::greater_equal()) == ranks.end();
  if (!isRising || !std::ranges::binary_search(ranks, rank()) || ranks.front() < 0 || ranks.back() >= size()) {
    detail::throwInvalid("splitAmong needs ranks of the team in rising order, this one among them");
  }
  return wrap(detail::splitAmong(teamState(*this), ranks, {color, key}, onDeviceOf(*this, options)));
}

Team Team::shrink() {
  return wrap(shrinkTeam(teamState(*this), onDeviceOf(*this, teamState(*this).optionsForChild())));
}

Team Team::grow(int size, const std::optional<UniqueId>& id) {
  return grow(size, id, teamState(*this).optionsForChild());
}

Team Team::grow(int size, const std::optional<UniqueId>& id, TeamOptions options) {
  return wrap(growTeam(teamState(*this), size, id, onDeviceOf(*this, options)));
}

Team Team::join(const UniqueId& id, int rank, int size, TeamOptions options) {
  return wrap(detail::joinTeam(id, rank, size, options));
}

const std::vector<int>& Team::formerRanks() const { return teamState(*this).formerRanks(); }

void Team::abort() { teamState(*this).abort(); }

void Team::abortUnlessIdle() { teamState(*this).abortUnlessIdle(); }
bool Team::isHoldingStream() const { return teamState(*this).isHoldingStream(); }
void Team::releaseStreams() { teamState(*this).releaseStreams(); }
void Team::fail(const std::string& reason, ErrorCode code, int culprit) {
  teamState(*this).domain().raise({code, reason, culprit});
  teamState(*this).domain().fault();
}

void Team::failLike(const Team& other) {
  std::optional<detail::Fault> fault = teamState(other).domain().fault();
  if (!fault) return;
  if (other.size() != size()) fault->culprit = -1;
  teamState(*this).domain().raise(*fault);
  teamState(*this).domain().fault();
}

bool Team::idle() const { return teamState(*this).isIdle(); }
void Team::synchronize() const { teamState(*this).synchronize(); }
void Team::finish() { teamState(*this).finishCalls(); }

TeamBuffer Team::allocate(size_t bytes) { return teamState(*this).allocate(bytes); }

TeamBuffer Team::registerBuffer(void* pointer, size_t bytes) { return teamState(*this).registerBuffer(pointer, bytes); }

void Team::suspend() { teamState(*this).suspend(); }

void Team::resume() { teamState(*this).resume(); }
size_t Team::suspendableBytes() const { return teamState(*this).suspendableBytes(); }

std::vector<int> detail::islandMembers(const Team& team) {
  const TeamState& state = teamState(team);
  return state.island().isInHostMemory() ? std::vector{state.teamInfo().rank} : state.island().members();
}
void detail::preferAlgorithm(const Team& team, std::string_view name) {
  teamState(team).teamInfo().algorithms->prefer(name, {});
}

}  // namespace weft
