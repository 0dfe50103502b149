#include "transport/ib/verbs/send_queue.hpp"

#include <endian.h>

#include <weft/device/nic_queue.hpp>

namespace weft::detail::ib {

namespace {

using Kind = Work::Kind;

constexpr size_t kResultWords = 255;

template <class... Kinds>
constexpr unsigned setOf(Kinds... kinds) {
  return ((1U << static_cast<unsigned>(kinds)) | ... | 0U);
}

struct Traits {
  ibv_wr_opcode opcode;
  /// Reads and atomics take effect late, so a request needs a fence to stay behind these kinds of them.
  unsigned follows;
  bool needsWord;
};

constexpr unsigned kReads = setOf(Kind::Read, Kind::Probe);
constexpr unsigned kAtomics = setOf(Kind::FetchAdd, Kind::CompareSwap);

/// By `Kind`.
constexpr std::array kTraits{Traits{IBV_WR_RDMA_WRITE, setOf(Kind::Read) | kAtomics, false},
                             Traits{IBV_WR_RDMA_READ, 0, false},
                             Traits{IBV_WR_RDMA_READ, 0, false},
                             Traits{IBV_WR_RDMA_WRITE, kReads | kAtomics | setOf(Kind::Signal), true},
                             Traits{IBV_WR_ATOMIC_FETCH_AND_ADD, kReads, false},
                             Traits{IBV_WR_ATOMIC_FETCH_AND_ADD, kReads, true},
                             Traits{IBV_WR_ATOMIC_CMP_AND_SWP, kReads, true},
                             Traits{IBV_WR_RDMA_WRITE_WITH_IMM, kReads | kAtomics, false},
                             Traits{IBV_WR_RDMA_WRITE, 0, true}};

const Traits& traitsOf(const Work& work) { return kTraits[static_cast<size_t>(work.kind)]; }

}  // namespace

SendQueue::SendQueue(const Port& port, Limits limits, std::function<void(const Failure&)> onFailure)
    : words_(port, (kResultWords + 1) * sizeof(uint64_t)),
      pair_(port, limits.shape),
      onFailure_(std::move(onFailure)),
      chain_(std::min(limits.chain, limits.shape.sends) + 1),
      polled_(std::min(limits.completionsPerPoll, limits.shape.completions)) {}

bool SendQueue::hasRoomFor(const Work& work) const {
  return added_ - completed_ < pair_.shape().sends && (!traitsOf(work).needsWord || results_.size() < kResultWords);
}

/// Messages need no check, since a ring is written again only once the peer has read it.
uint64_t SendQueue::latestConflict(const Work& work) const {
  if (traitsOf(work).opcode != IBV_WR_RDMA_WRITE && work.kind != Kind::Read) return 0;
  const uint64_t remote = remoteWrites_.latestOverlapping({ownersAddressIn(work.remote), work.bytes});
  return work.kind == Kind::Read
             ? std::max(remote, localWrites_.latestOverlapping({ownersAddressIn(work.local), work.bytes}))
             : remote;
}

bool SendQueue::isHeldBack(const Work& work) {
  const uint64_t conflict = latestConflict(work);
  if (conflict > added_ - chained_) postChain();
  if (conflict > completed_) poll();
  return conflict > completed_;
}

bool SendQueue::tryAdd(const Work& work) {
  const std::scoped_lock lock(mutex_);
  // The last link is kept for the probe that ends a batch, which would otherwise cost a post of its own.
  if (chained_ >= chain_.size() - (work.kind == Kind::Probe ? 0 : 1)) postChain();
  if (!hasRoomFor(work)) {
    postChain();
    poll();
  }
  if (failed_ || !hasRoomFor(work) || isHeldBack(work)) return false;
  ++added_;
  if (traitsOf(work).opcode == IBV_WR_RDMA_WRITE) remoteWrites_.add({ownersAddressIn(work.remote), work.bytes}, added_);
  if (work.kind == Kind::Read) localWrites_.add({ownersAddressIn(work.local), work.bytes}, added_);
  fill(chain_[chained_++], work);
  return true;
}

void SendQueue::fill(Link& link, const Work& work) {
  const Traits& traits = traitsOf(work);
  ibv_send_wr& request = link.request = {};
  request.wr_id = added_;
  request.opcode = traits.opcode;
  request.sg_list = &link.piece;
  request.num_sge = work.bytes > 0 ? 1 : 0;
  link.piece = {work.local, work.bytes, work.localKey};

  const char* readable = work.kind == Kind::Write && lastRead_ > completed_ ? nullptr : work.readable;
  if (traits.needsWord || work.kind == Kind::Probe || work.kind == Kind::Signal) {
    const size_t word = traits.needsWord ? wordsUsed_++ % kResultWords : kResultWords;
    link.piece = {words_.key().address + word * sizeof(uint64_t), work.bytes, words_.key().local};
    if (traits.needsWord) results_.push_back({added_, work.result});
    if (traits.opcode == IBV_WR_RDMA_WRITE) readable = reinterpret_cast<char*>(&(words_.words()[word] = work.value));
  }
  if (readable != nullptr && work.bytes > 0 && work.bytes <= pair_.inlineBytes()) {
    std::memcpy(link.inlined.data(), readable, work.bytes);
    link.piece.addr = addressOf(link.inlined.data());
    request.send_flags |= IBV_SEND_INLINE;
  }

  if (traits.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    request.wr.atomic = {work.remote, work.value, 0, work.remoteKey};
  } else if (traits.opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
    request.wr.atomic = {work.remote, work.expected, work.value, work.remoteKey};
  } else {
    request.wr.rdma = {work.remote, work.remoteKey};
  }
  if (work.kind == Kind::Message) request.imm_data = htobe32(work.value);

  if ((unfenced_ & traits.follows) != 0) {
    request.send_flags |= IBV_SEND_FENCE;
    unfenced_ = 0;
  }
  unfenced_ |= setOf(work.kind);
  if (work.kind == Kind::Read) lastRead_ = added_;
}

void SendQueue::post() {
  const std::scoped_lock lock(mutex_);
  postChain();
}

void SendQueue::postChain() {
  const size_t count = std::exchange(chained_, 0);
  if (count == 0 || failed_) return;
  for (size_t index = 1; index < count; ++index) chain_[index - 1].request.next = &chain_[index].request;
  chain_[count - 1].request.send_flags |= IBV_SEND_SIGNALED;
  ibv_send_wr* refused = nullptr;
  const int code = ibv_post_send(&pair_.get(), &chain_.front().request, &refused);
  if (code == 0) return;
  poll();  // Some NICs refuse because of a failure, which has the better story.
  if (!failed_) fail({IBV_WC_LOC_QP_OP_ERR, static_cast<uint32_t>(code)});
}

uint64_t SendQueue::added() {
  const std::scoped_lock lock(mutex_);
  return added_;
}

uint64_t SendQueue::completed() {
  const std::scoped_lock lock(mutex_);
  poll();
  return completed_;
}

void SendQueue::poll() {
  const int room = static_cast<int>(polled_.size());
  for (int count = room; count == room && completed_ < added_ - chained_ && !failed_;) {
    count = ibv_poll_cq(pair_.sent(), room, polled_.data());
    if (count < 0) fail({IBV_WC_GENERAL_ERR, 0});
    for (int index = 0; index < count && !failed_; ++index) {
      const ibv_wc& completion = polled_[index];
      if (completion.status != IBV_WC_SUCCESS) fail({completion.status, completion.vendor_err});
      if (!failed_) completed_ = completion.wr_id;
    }
  }
  remoteWrites_.complete(completed_);
  localWrites_.complete(completed_);
  for (; !results_.empty() && results_.front().count <= completed_; results_.pop_front()) {
    if (results_.front().to) *results_.front().to = words_.words()[(wordsUsed_ - results_.size()) % kResultWords];
  }
}

void SendQueue::fail(const Failure& failure) {
  if (onFailure_) onFailure_(failure);
  failure_ = failure;
  failed_ = true;
}

std::optional<Failure> SendQueue::failure() {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

void SendQueue::noteBreak() {
  const std::scoped_lock lock(mutex_);
  poll();
  if (!failed_) fail({IBV_WC_WR_FLUSH_ERR, 0});
}

void SendQueue::halt() {
  const std::scoped_lock lock(mutex_);
  failed_ = true;
  ib::halt(pair_.get());
}

}  // namespace weft::detail::ib
