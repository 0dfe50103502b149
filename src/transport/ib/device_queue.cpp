#include "transport/ib/device_queue.hpp"

#include "base/log.hpp"
#include "platform/device.hpp"
#include "transport/ib/ib_peer.hpp"
#include "transport/ib/verbs/dynamic.hpp"

namespace weft::detail::ib {

namespace {

constexpr size_t kResultBytes = (NicQueue::kResults + 1) * sizeof(uint64_t);

}  // namespace

Completions::Completions(std::span<NicCompletion> entries) : entries_(entries) {
  for (NicCompletion& entry : entries) storeRelease(&entry.outcome, NicOutcome::kUnwritten);
}

std::optional<NicOutcome> Completions::newest() const {
  // The owner bit changes with each lap, so the newest is the last that has the same as the first.
  for (;;) {
    const NicOutcome first = entries_.front().read();
    if (!first.isWritten()) return std::nullopt;
    NicOutcome found = first;
    for (size_t at = 0, step = entries_.size() / 2; step > 0; step /= 2) {
      const NicOutcome next = entries_[at + step].read();
      if (!next.isWritten() || next.lap() != first.lap()) continue;
      found = next;
      at += step;
    }
    if (entries_.front().read().word == first.word) return found;
  }
}

Completions::Failed Completions::firstFailure() const {
  Failed failed{0, Failure::ofSyndrome(MLX5_CQE_SYNDROME_WR_FLUSH_ERR, 0)};
  for (const NicCompletion& entry : entries_) {
    const NicOutcome outcome = entry.read();
    if (!outcome.isWritten() || outcome.isSuccess()) continue;
    const auto& error = reinterpret_cast<const mlx5_err_cqe&>(entry);
    failed = {outcome.block(), Failure::ofSyndrome(error.syndrome, error.vendor_err_synd)};
    if (error.syndrome != MLX5_CQE_SYNDROME_WR_FLUSH_ERR) break;
  }
  return failed;
}

DeviceQueue::DeviceQueue(const Port& port, Device device, std::shared_ptr<FaultDomain> domain, User user)
    : port_(port),
      device_(device),
      domain_(std::move(domain)),
      memory_(port, device),
      results_(port, memory_.allocateBesideCompletions(kResultBytes), kResultBytes) {
  shape_.blocksPerEntry = port.options.isDynamic ? 2 : 1;
  makeCompletionQueue();
  makePair();

  mlx5dv_qp sending{};
  mlx5dv_cq completing{};
  mlx5dv_obj object{};
  object.qp = {pair_.get(), &sending};
  object.cq = {completionQueue_.get(), &completing};
  port.nic->check(mlx5().mlx5dv_init_obj(&object, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ), "show its queues");
  shape_.depth = port.options.depth;
  if (sending.sq.wqe_cnt < shape_.depth * shape_.blocksPerEntry || sending.sq.stride != kNicBlockBytes ||
      completing.cqe_cnt < shape_.depth || completing.cqe_size != sizeof(NicCompletion)) {
    throwError(ErrorCode::SystemError, "{} made queues of another shape than was asked for; use the mode Host",
               port.nic->name());
  }
  completions_ = Completions({static_cast<NicCompletion*>(completing.buf), completing.cqe_cnt});
  storeRelease(reinterpret_cast<uint64_t*>(sending.dbrec), 0);

  const size_t markBytes = shape_.depth * sizeof(uint64_t);
  const size_t extentBytes = user == User::PortChannels ? shape_.depth * sizeof(NicExtent) : 0;
  state_ = allocatePrivateBlock(device, sizeof(NicQueue) + markBytes + kResultBytes + extentBytes);
  notes_ = allocateHostBlock(device, shape_.depth * sizeof(NicNote));
  shape_.blocks = static_cast<NicSegment*>(sending.sq.buf);
  shape_.blockCount = sending.sq.wqe_cnt;
  shape_.completions = static_cast<const NicCompletion*>(completing.buf);
  shape_.completionCount = completing.cqe_cnt;
  shape_.record = reinterpret_cast<uint64_t*>(sending.dbrec);
  shape_.doorbell = mapDoorbell(static_cast<uint64_t*>(sending.bf.reg));
  shape_.number = pair_->qp_num;
  shape_.marks = reinterpret_cast<uint64_t*>(onDevice() + 1);
  shape_.claims = shape_.marks + shape_.depth;
  if (extentBytes > 0) shape_.extents = reinterpret_cast<NicExtent*>(shape_.claims + NicQueue::kResults + 1);
  shape_.notes = static_cast<NicNote*>(notes_.get());
  shape_.results = results_.words();
  shape_.resultsAddress = results_.key().address;
  shape_.resultsKey = results_.key().local;
  shape_.reserved = shape_.rung = shape_.progress = NicQueue::kStart;
  copyToDevice(device, onDevice(), shape_);
  progressThread_.emplace([this] { return progress(); });
}

DeviceQueue::~DeviceQueue() { progressThread_.reset(); }

void DeviceQueue::makeCompletionQueue() {
  ibv_cq_init_attr_ex wanted{};
  wanted.cqe = port_.options.depth - 1;  // The library adds one.
  wanted.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD;
  // It has room for all entries in flight, so the device need not tell the NIC how far it has read.
  wanted.flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
  wanted.parent_domain = memory_.domain();
  mlx5dv_cq_init_attr direct{};
  direct.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE;
  direct.cqe_size = sizeof(NicCompletion);
  completionQueue_ = port_.nic->own(ibv_cq_ex_to_cq(mlx5().mlx5dv_create_cq(port_.nic->context(), &wanted, &direct)),
                                    verbs().ibv_destroy_cq, "make a completion queue for a device");
}

void DeviceQueue::makePair() {
  const bool isDynamic = port_.options.isDynamic;
  const auto make = [&] {
    ibv_qp_init_attr_ex wanted{};
    wanted.qp_type = isDynamic ? IBV_QPT_DRIVER : IBV_QPT_RC;
    wanted.send_cq = wanted.recv_cq = completionQueue_.get();
    wanted.cap.max_send_wr = port_.options.depth;
    wanted.cap.max_send_sge = 1;
    // Naming the operations keeps the library from making room for larger ones.
    wanted.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    wanted.pd = memory_.domain();
    wanted.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                            IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    mlx5dv_qp_init_attr direct{};
    direct.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS | (isDynamic ? MLX5DV_QP_INIT_ATTR_MASK_DC : 0);
    direct.create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE;
    direct.dc_init_attr.dc_type = MLX5DV_DCTYPE_DCI;
    return mlx5().mlx5dv_create_qp(port_.nic->context(), &wanted, &direct);
  };
  ibv_qp* made = make();
  if (made == nullptr && memory_.sendsFromGpu()) {
    memory_.sendFromHost();
    made = make();
    if (made != nullptr && !port_.nic->refusesGpuQueues.exchange(true)) {
      log(LogLevel::Info, text("{} takes no send queue in GPU memory, which needs nvidia-peermem", port_.nic->name()));
    }
  }
  pair_ = port_.nic->own(made, verbs().ibv_destroy_qp,
                         isDynamic ? kMakeDynamicPair : "make a queue pair for a device (see WEFT_IB_QUEUE_DEPTH)");
  if (isDynamic) startDynamicInitiator(*pair_, port_);
}

uint64_t* DeviceQueue::mapDoorbell(uint64_t* doorbell) {
  if (port_.options.mapsDoorbell) {
    if (!isGpu(device_)) return doorbell;
    doorbellMemory_ = requireGpu().mapRegister(doorbell, device_.id);
    if (doorbellMemory_) return static_cast<uint64_t*>(doorbellMemory_.get());
    log(LogLevel::Info, text("GPU {} cannot map the doorbell of {}, so a thread of the host rings it. The driver's "
                             "option PeerMappingOverride=1 allows the mapping",
                             device_.id, port_.nic->name()));
  }
  hostDoorbell_ = doorbell;
  doorbellMemory_ = allocateHostCell(device_);
  return static_cast<uint64_t*>(doorbellMemory_.get());
}

std::shared_ptr<void> DeviceQueue::addPeer(Peer& peer) {
  const std::scoped_lock lock(peersMutex_);
  return {nullptr, [this, entry = peers_.insert(peers_.end(), &peer)](void*) {
            const std::scoped_lock removing(peersMutex_);
            peers_.erase(entry);
          }};
}

uint64_t DeviceQueue::made() const {
  uint64_t end = NicQueue::kStart;
  for (uint32_t index = 0; index < shape_.depth; ++index) end = std::max(end, loadAcquire(&shape_.notes[index].end));
  return end;
}

uint64_t DeviceQueue::madeFor(const Peer& peer) const {
  if (!shape_.isDynamic()) return made();
  uint64_t end = knownComplete();  // Its notes may have been overwritten.
  for (const NicNote& note : std::span(shape_.notes, shape_.depth)) {
    if (loadAcquire(&note.peer) == addressOf(peer.watch().peer)) end = std::max(end, loadAcquire(&note.end));
  }
  return end;
}

uint64_t DeviceQueue::completed() const {
  const uint64_t known = knownComplete();
  const std::optional<NicOutcome> newest = completions_.newest();
  return newest && newest->isSuccess() ? known + shape_.entriesUpTo(newest->block(), known) : NicQueue::kStart;
}

/// A batch is noted only once it has room, so all before this are complete. That gives the NIC's 16 bits their meaning.
uint64_t DeviceQueue::knownComplete() const { return made() - shape_.depth; }

void DeviceQueue::finish(const Peer& peer) const noexcept {
  const uint64_t end = madeFor(peer);
  const Deadline deadline(domain_->timeout());
  if (deadline.poll([&] { return completed() >= end || domain_->hasFault() || peer.howGone() != nullptr; })) return;
  domain_->raise({ErrorCode::Timeout, text("what {}'s device has posted to {} did not finish within {} s",
                                           domain_->options().ownName, peer.name(), toSeconds(deadline.limit()))});
}

void DeviceQueue::halt() noexcept {
  isHalted_ = true;
  std::call_once(halting_, [this] { ib::halt(*pair_); });
}

Flow DeviceQueue::progress() noexcept {
  if (isHalted_) return Flow::Asleep;
  const std::optional<NicOutcome> newest = completions_.newest();
  if (!failed_ && newest && !newest->isSuccess()) {
    failed_ = completions_.firstFailure();
    logFailure(failed_->failure, port_);
  }
  if (failed_ && !domain_->hasFault() && !tryReport(*failed_)) return Flow::Waiting;
  if (failed_ || domain_->hasFault()) {
    halt();
    return Flow::Asleep;
  }
  if (hostDoorbell_ == nullptr) return Flow::Asleep;
  const uint64_t rung = loadAcquire(shape_.doorbell);  // Pairs with `ringDoorbell`.
  if (std::exchange(lastRung_, rung) == rung) return Flow::Waiting;
  ringDoorbell(hostDoorbell_, rung);
  return Flow::Moved;
}

/// Null if it has been dropped.
Peer* DeviceQueue::peerOf(uint16_t block) const {
  if (!port_.options.isDynamic) return peers_.empty() ? nullptr : peers_.front();
  const uint64_t known = knownComplete();
  const uint64_t end = known + shape_.entriesUpTo(block, known);
  // Its batch is the first that ends no sooner.
  const NicNote* note = std::ranges::min_element(shape_.notes, shape_.notes + shape_.depth, {},
                                                 [&](const NicNote& each) { return loadRelaxed(&each.end) - end; });
  const auto found = std::ranges::find(peers_, loadRelaxed(&note->peer),
                                       [](const Peer* peer) { return addressOf(peer->watch().peer); });
  return found != peers_.end() ? *found : nullptr;
}

/// False while the peer's death or exit may yet turn out to be the cause.
bool DeviceQueue::tryReport(const Completions::Failed& failed) {
  const std::scoped_lock lock(peersMutex_);
  Peer* peer = peerOf(failed.block);
  if (peer != nullptr && !ping_.isOver(*peer)) return false;
  // A peer that has left is no fault until it is needed, but a dynamic initiator is now dead for the others too.
  if (!port_.options.isDynamic && peer != nullptr && peer->howGone() != nullptr) return true;
  domain_->raise(faultOf(failed.failure, *domain_, port_, peer != nullptr ? peer->name() : "a former peer"));
  return true;
}

}  // namespace weft::detail::ib
