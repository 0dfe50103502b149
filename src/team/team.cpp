#include <bit>

#include "bootstrap/launcher.hpp"
#include "diagnostics/status/reporter.hpp"
#include "platform/device.hpp"
#include "team/regroup.hpp"

namespace weft {

using detail::Collective;

namespace {

detail::TeamState& teamState(const Team& team) { return *stateOf(team, "Team"); }

std::shared_ptr<detail::TeamState> form(const std::shared_ptr<Bootstrap>& bootstrap, const TeamOptions& options) {
  if (!bootstrap) detail::throwInvalid("a team needs a bootstrap, and this one is null");
  const auto* own = dynamic_cast<const TcpBootstrap*>(bootstrap.get());
  return detail::TeamState::form(detail::linkRanks(*bootstrap), own != nullptr ? meshOf(*own) : nullptr, options);
}

Team wrap(detail::TeamPointer state) { return state ? Team(detail::Handle(std::move(state))) : Team(); }

TeamOptions onDeviceOf(const Team& team, TeamOptions options) {
  options.device = team.device();
  return options;
}

}  // namespace

Team Team::fromEnvironment(TeamOptions options) {
  const std::shared_ptr<Bootstrap> bootstrap = TcpBootstrap::fromEnvironment();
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

void Team::allReduce(const void* in, void* out, size_t count, DataType type, ReduceOp op, Stream stream) {
  teamState(*this).calls().call({Collective::AllReduce, in, out, count, type, op, 0, stream});
}

void Team::reduceScatter(const void* in, void* out, size_t count, DataType type, ReduceOp op, Stream stream) {
  teamState(*this).calls().call({Collective::ReduceScatter, in, out, count, type, op, 0, stream});
}

void Team::reduce(const void* in, void* out, size_t count, DataType type, ReduceOp op, int root, Stream stream) {
  teamState(*this).calls().call({Collective::Reduce, in, out, count, type, op, root, stream});
}

void Team::allGather(const void* in, void* out, size_t count, DataType type, Stream stream) {
  teamState(*this).calls().call({Collective::AllGather, in, out, count, type, {}, 0, stream});
}

void Team::allToAll(const void* in, void* out, size_t count, DataType type, Stream stream) {
  teamState(*this).calls().call({Collective::AllToAll, in, out, count, type, {}, 0, stream});
}

void Team::broadcast(const void* in, void* out, size_t count, DataType type, int root, Stream stream) {
  teamState(*this).calls().call({Collective::Broadcast, in, out, count, type, {}, root, stream});
}

void Team::gather(const void* in, void* out, size_t count, DataType type, int root, Stream stream) {
  teamState(*this).calls().call({Collective::Gather, in, out, count, type, {}, root, stream});
}

void Team::scatter(const void* in, void* out, size_t count, DataType type, int root, Stream stream) {
  teamState(*this).calls().call({Collective::Scatter, in, out, count, type, {}, root, stream});
}

void Team::allToAllV(const void* in, const std::vector<ElementRange>& sent, void* out,
                     const std::vector<ElementRange>& received, DataType type, Stream stream) {
  teamState(*this).calls().allToAllV(in, sent, out, received, type, stream);
}

void Team::barrier(Stream stream) {
  teamState(*this).calls().call({.collective = Collective::Barrier, .stream = stream});
}

void Team::send(const void* in, size_t count, DataType type, int peer, Stream stream) {
  teamState(*this).calls().transfer({Collective::Send, in, nullptr, count, type, {}, peer, stream});
}

void Team::recv(void* out, size_t count, DataType type, int peer, Stream stream) {
  teamState(*this).calls().transfer({Collective::Recv, nullptr, out, count, type, {}, peer, stream});
}

void Team::batch(const std::function<void()>& calls) {
  teamState(*this).calls().batch([&] {
    calls();
    if (isInherited(*this)) detail::throwForked();  // They may have forked.
  });
}

Team Team::split(int color, int key) { return split(color, key, teamState(*this).options()); }

Team Team::split(int color, int key, TeamOptions options) {
  return wrap(splitTeam(teamState(*this), {color, key}, onDeviceOf(*this, options)));
}

Team Team::shrink() { return wrap(shrinkTeam(teamState(*this), onDeviceOf(*this, teamState(*this).options()))); }

Team Team::grow(int size, const std::optional<UniqueId>& id) { return grow(size, id, teamState(*this).options()); }

Team Team::grow(int size, const std::optional<UniqueId>& id, TeamOptions options) {
  return wrap(growTeam(teamState(*this), size, id, onDeviceOf(*this, options)));
}

Team Team::join(const UniqueId& id, int rank, int size, TeamOptions options) {
  return wrap(detail::joinTeam(id, rank, size, options));
}

const std::vector<int>& Team::formerRanks() const { return teamState(*this).formerRanks(); }

void Team::abort() { teamState(*this).abort(); }

bool Team::idle() const { return teamState(*this).isIdle(); }

TeamBuffer Team::allocate(size_t bytes) { return teamState(*this).allocate(bytes); }

TeamBuffer Team::registerBuffer(void* pointer, size_t bytes) { return teamState(*this).registerBuffer(pointer, bytes); }

void Team::suspend() { teamState(*this).suspend(); }

void Team::resume() { teamState(*this).resume(); }

uint64_t detail::hashOf(const Team& team) {
  return std::bit_cast<uint32_t>(headingOf(*teamState(team).links().membership, isGpu(team.device())).name);
}

void detail::checkBuffer(const Team& team, const void* pointer, size_t bytes, const char* role, Stream stream) {
  teamState(team).calls().checker().checkBuffer(pointer, bytes, role, stream);
}

void detail::checkCall(const Team& team, const TeamCall& call) { teamState(team).calls().checker().check(call, 0); }

void detail::checkCalls(const Team& team, std::span<const TeamCall> calls) {
  teamState(team).calls().checkCalls(calls);
}

void detail::startCalls(const Team& team, std::span<const TeamCall> calls) {
  teamState(team).calls().startCalls(calls);
}

Team detail::splitAmong(const Team& team, std::vector<int> ranks, int color, int key, const TeamOptions& options) {
  return wrap(splitAmong(teamState(team), std::move(ranks), {color, key}, onDeviceOf(team, options)));
}

void detail::stopReplays(const Team& team) { teamState(team).stopReplays(); }

bool detail::hasUnsentMessages(const Team& team) { return teamState(team).hasUnsentMessages(); }

void detail::flushMessages(const Team& team) { teamState(team).flushMessages(); }

void detail::releaseStreams(const Team& team) { teamState(team).releaseStreams(); }

size_t detail::suspendableBytes(const Team& team) { return teamState(team).suspendableBytes(); }

void detail::abortWith(const Team& team, const std::string& reason) {
  teamState(team).domain().raise({ErrorCode::Aborted, reason});
  teamState(team).domain().fault();
}

void detail::partQuickly(const Team& team) { teamState(team).links().mesh().partQuickly(); }

void detail::finishCalls(const Team& team) { teamState(team).finishCalls(); }

std::vector<int> detail::islandMembers(const Team& team) { return teamState(team).island().members(); }

void detail::preferAlgorithm(const Team& team, Algorithm algorithm) { teamState(team).island().prefer(algorithm); }

detail::Algorithm detail::algorithmFor(const Team& team, uint64_t bytes) {
  return planAllReduce(teamState(team).island().shape(), bytes).algorithm;
}

}  // namespace weft
