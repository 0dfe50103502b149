#include "bootstrap/launcher.hpp"
#include "collective/team_state.hpp"
#include "platform/device.hpp"

namespace weft {

namespace {

detail::TeamState& inside(const Team& team) { return *stateOf(team, "Team"); }

std::shared_ptr<detail::TeamState> form(const std::shared_ptr<Bootstrap>& bootstrap, const TeamOptions& options) {
  if (!bootstrap) detail::throwInvalid("a team needs a bootstrap, and this one is null");
  return std::make_shared<detail::TeamState>(detail::Census::take(*bootstrap, options));
}

}  // namespace

Team Team::fromEnvironment(TeamOptions options) {
  const detail::Launch launch = detail::Launch::fromEnvironment();
  detail::Gpu* gpu = detail::isGpu(options.device) ? detail::findGpu() : nullptr;
  if (gpu != nullptr && options.device.id == -1) {
    options.device.id = gpu->chosenDevice().value_or(launch.rank % gpu->deviceCount());
  }
  Team team(launch.meet(), options);
  if (gpu != nullptr) gpu->makeCurrent(options.device.id);
  return team;
}

Team::Team(const std::shared_ptr<Bootstrap>& bootstrap, TeamOptions options) : Handle(form(bootstrap, options)) {}

int Team::rank() const { return inside(*this).census().rank; }

int Team::size() const { return inside(*this).census().shape.ranks; }

const Device& Team::device() const { return inside(*this).census().device; }

void Team::check() const { inside(*this).check(); }

void Team::allReduce(const void* in, void* out, size_t count, DataType type, ReduceOp op, Stream stream) {
  inside(*this).allReduce(in, out, count, type, op, stream);
}

TeamBuffer Team::allocate(size_t bytes) { return inside(*this).allocate(bytes); }

TeamBuffer Team::registerBuffer(void* pointer, size_t bytes) { return inside(*this).registerBuffer(pointer, bytes); }

}  // namespace weft
