#include "base/log.hpp"
#include "base/settings.hpp"
#include "channel/fifo_state.hpp"

namespace weft {

using detail::inside;

namespace detail {

FifoState::Side::Side(const std::shared_ptr<FaultDomain>& domain, Device device, uint64_t size)
    : member(domain, device, "the host", [](const Fault&) {}), ring(device, size) {}

bool FifoState::Side::isFilled(uint64_t position) const {
  // Pairs with the release in `FifoDeviceHandle::push`.
  return (loadAcquire(&ring.slot(position).snd) ^ lapBit(position, ring.size())) >> 63U == 0;
}

FifoState::FifoState(int size) {
  configureLog();
  const uint64_t slots = checkRingSize(size);
  domain = std::make_shared<FaultDomain>(
      FaultDomain::Options{.ownName = "a FIFO",
                           .timeout = settings::kTimeout.seconds(),
                           .hasPeers = false,
                           .onFault = [channels = channels_](const Fault& fault) { channels->fail(fault); }});
  const Side& cpu = sides.emplace_back(domain, DeviceType::CPU, slots);
  const Side& shown = isGpu(device) ? sides.emplace_back(domain, device, slots) : cpu;
  cpuRing = cpu.ring.handle(cpu.member.watch());
  handle = shown.ring.fifoHandle(shown.member.watch());
  handle.cpuRing_ = &cpuRing;
}

void FifoState::addChannel(FaultDomain& itsDomain) {
  const std::scoped_lock lock(channels_->mutex);
  std::erase_if(channels_->domains, [](const auto& each) { return each.expired(); });
  channels_->domains.insert(itsDomain.weak_from_this());
}

void FifoState::Channels::fail(const Fault& fault) {
  std::unique_lock lock(mutex);
  const DomainSet all = domains;
  lock.unlock();
  raiseInAll(all, [&](const std::string& rank) {
    return Fault{fault.code, text("the proxy of {} has failed: {}", rank, fault.message)};
  });
}

uint64_t FifoState::countWaiting() const {
  uint64_t count = 0;
  for (const Side& side : sides) {
    for (uint64_t position = side.ring.tail(); side.isFilled(position); ++position) ++count;
  }
  return count;
}

}  // namespace detail

namespace {

/// Puts a side with a trigger first. False if there is none.
bool findTrigger(detail::FifoState& state) {
  const auto side = std::ranges::find_if(state.sides, [](const auto& each) { return each.isFilled(each.ring.tail()); });
  if (side == state.sides.end()) return false;
  state.sides.splice(state.sides.begin(), state.sides, side);
  return true;
}

}  // namespace

Fifo::Fifo(int size) : Handle(std::make_shared<detail::FifoState>(size)) {}

bool Fifo::poll(ProxyTrigger& trigger) const {
  detail::FifoState& state = inside(*this);
  state.domain->check();
  if (!findTrigger(state)) return false;
  const detail::Ring<ProxyTrigger>& ring = state.sides.front().ring;
  trigger = ring.slot(ring.tail());
  trigger.fields.reserved = 0;
  return true;
}

ProxyTrigger Fifo::poll() const {
  ProxyTrigger trigger(0, 0);
  if (poll(trigger)) trigger.fields.reserved = 1;
  return trigger;
}

void Fifo::pop() const {
  detail::FifoState& state = inside(*this);
  if (!findTrigger(state)) detail::throwInvalid("the FIFO has no trigger to pop");
  detail::Ring<ProxyTrigger>& ring = state.sides.front().ring;
  state.popped.fetch_add(1, std::memory_order_relaxed);
  ring.advance(ring.tail() + 1);
  state.sides.splice(state.sides.end(), state.sides, state.sides.begin());  // The other side has its turn.
}

uint64_t Fifo::tail() const { return inside(*this).popped.load(std::memory_order_relaxed); }

int Fifo::size() const { return deviceHandle().size; }

void Fifo::check() const { inside(*this).domain->check(); }

void Fifo::abort() const { inside(*this).domain->raise({ErrorCode::Aborted, "the FIFO was aborted"}); }

Fifo::DeviceHandle Fifo::deviceHandle() const { return inside(*this).handle; }

}  // namespace weft
