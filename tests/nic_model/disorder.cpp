// The responder with a seed: every freedom that the hardware has to delay and to reorder. That includes out-of-order
// data placement, as under adaptive routing, which mlx5dv_create_qp(3) describes.
#include "nic.hpp"
#include "responder.hpp"

namespace nic_model {
namespace {

constexpr size_t kMostHeldBytes = 2 << 20;
constexpr size_t kWindow = 16;  // The most operations that one may overtake.
constexpr int64_t kLongestLinger = 2'000'000;

bool raisesCompletion(const Packet& packet) { return packet.opcode == MLX5_OPCODE_RDMA_WRITE_IMM && packet.isLast(); }

bool mustFollow(const Operation& later, const Operation& earlier) {
  const uint8_t first = earlier.packet.opcode, second = later.packet.opcode;
  if (isWrite(second)) return isWrite(first) && raisesCompletion(later.packet);
  if (isWrite(first)) return !later.target.gpu == !earlier.target.gpu;
  return isAtomic(first) || !isAtomic(second);  // An atomic may overtake a read.
}

}  // namespace

void Responder::hold(Link& link, const Operation& operation, const std::byte* data) {
  Flow& flow = flows_[{&link, operation.packet.sourceId}];
  if (flow.held.empty()) flow.nextStep = nic().now + nic().randomDelay();
  const size_t bytes = operation.packet.bytes;
  flow.held.push_back(
      {operation, isWrite(operation.packet.opcode) ? std::vector(data, data + bytes) : std::vector<std::byte>(bytes)});
  flow.heldBytes += bytes;
  maybeReadEarly(flow);
  while (flow.heldBytes > kMostHeldBytes) step(link, flow, false);
}

/// The manual page keeps a read behind earlier writes, but speaks only for queue pairs that ask for out-of-order
/// placement. So here a read of host memory may miss the bytes of writes that are not complete.
void Responder::maybeReadEarly(Flow& flow) {
  Held& newest = flow.held.back();
  if (newest.packet.opcode != MLX5_OPCODE_RDMA_READ || newest.target.gpu || nic().random() % 2) return;
  if (std::ranges::any_of(flow.held, [](const Held& held) { return isAtomic(held.packet.opcode); })) return;
  execute(newest, nullptr, newest.data.data());
  newest.hasResult = true;
}

void Responder::land(Flow& flow) {
  for (const Held& write : flow.lingering) execute(write, write.data.data(), nullptr);
  flow.lingering.clear();
  flow.lingeringBytes = 0;
}

void Responder::carryOut(Flow& flow, Held& held) {
  Nic& model = nic();
  held.done = true;
  if (held.hasResult) return;
  const bool mayLinger = held.target.gpu && isWrite(held.packet.opcode) && !raisesCompletion(held.packet);
  // Once one write lingers the next must too: the bus keeps their order.
  if (mayLinger && (!flow.lingering.empty() || model.random() % 2)) {
    if (flow.lingering.empty()) flow.landingTime = model.now + model.random() % kLongestLinger;
    flow.lingering.push_back({held, std::move(held.data)});
    flow.lingeringBytes += held.packet.bytes;
    if (flow.lingeringBytes > kMostHeldBytes) land(flow);
    return;
  }
  if (held.target.gpu) land(flow);
  // A read on the bus pushes all earlier writes of its NIC, whichever queue pair they came on.
  if (held.target.gpu && !isWrite(held.packet.opcode)) {
    for (auto& [sender, other] : flows_) {
      if (!other.lingering.empty() && other.lingering.front().qp->nicIndex == held.qp->nicIndex) land(other);
    }
  }
  execute(held, held.data.data(), held.data.data());
}

void Responder::step(Link& link, Flow& flow, bool inOrder) {
  const Held* passed[kWindow];
  size_t passedCount = 0, remaining = flow.held.size();
  for (Held& held : flow.held) {
    // A long queue is mostly left in order, or it would take too long to drain.
    const unsigned odds = remaining-- > kWindow ? 64 : 2;
    if (held.done) continue;
    const bool blocked =
        std::any_of(passed, passed + passedCount, [&](const Held* earlier) { return mustFollow(held, *earlier); });
    if (!blocked && (inOrder || held.timesPassedOver == 2 || nic().random() % odds != 0)) {
      carryOut(flow, held);
      continue;
    }
    held.timesPassedOver += !blocked;
    passed[passedCount++] = &held;
    if (passedCount == kWindow) break;
  }
  finishGpuCopies();
  for (; !flow.held.empty() && flow.held.front().done; flow.held.pop_front()) {
    const Held& held = flow.held.front();
    std::byte* result = answer(link, held.packet, IBV_WC_SUCCESS);
    if (!isWrite(held.packet.opcode)) std::ranges::copy(held.data, result);
    flow.heldBytes -= held.packet.bytes;
  }
}

bool Responder::advance() {
  Nic& model = nic();
  bool worked = false;
  for (auto entry = flows_.begin(); entry != flows_.end();) {
    Flow& flow = entry->second;
    if (!flow.held.empty() && model.reached(flow.nextStep)) {
      step(*entry->first.first, flow, false);
      flow.nextStep = model.now + model.randomDelay();
      worked = true;
    }
    if (!flow.lingering.empty() && model.reached(flow.landingTime)) land(flow);
    entry = flow.held.empty() && flow.lingering.empty() ? flows_.erase(entry) : std::next(entry);
  }
  return worked;
}

void Responder::settle() {
  for (auto& [sender, flow] : flows_) {
    step(*sender.first, flow, true);
    land(flow);
  }
  flows_.clear();
  nic().fabric.send();  // The process may be about to exit.
}

}  // namespace nic_model
