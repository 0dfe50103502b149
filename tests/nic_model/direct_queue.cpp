#include "direct_queue.hpp"

#include "nic.hpp"
#include "requester.hpp"

namespace nic_model {
namespace {

constexpr unsigned kSegmentBytes = 16;
constexpr unsigned kSegmentsPerBlock = kBlockBytes / kSegmentBytes;

/// The first 8 bytes of an entry, which are also its doorbell.
struct EntryHead {
  explicit EntryHead(const void* bytes) {
    uint32_t words[2];
    std::memcpy(words, bytes, sizeof words);
    const uint32_t first = be32toh(words[0]), second = be32toh(words[1]);
    modifier = first >> 24;
    index = first >> 8 & 0xffff;
    opcode = first & 0xff;
    qpn = second >> 8;
    segments = second & 0xff;
  }

  unsigned blocks() const { return (segments + kSegmentsPerBlock - 1) / kSegmentsPerBlock; }
  uint16_t shape() const { return opcode << 8 | segments; }

  unsigned modifier, index, opcode, qpn, segments;
};

/// Turns one entry into a request, and rejects every bit that has no business there.
class EntryReader {
 public:
  EntryReader(const Qp& qp, const std::byte* entry, Request& request)
      : qp_(qp), head_(entry), next_(entry), end_(entry + head_.segments * kSegmentBytes), request_(request) {}

  void read() {
    readControl();
    // The provider cancels an entry by changing only its opcode, so a NOP may have anything behind it.
    if (head_.opcode == MLX5_OPCODE_NOP) return;
    if (head_.opcode != MLX5_OPCODE_RDMA_WRITE && head_.opcode != MLX5_OPCODE_RDMA_READ && !isAtomic(head_.opcode))
      reject("has an unknown opcode");
    request_.destination = qp_.peer;
    if (qp_.kind == QpKind::Initiator) readAddressVector();
    const auto remote = take<mlx5_wqe_raddr_seg>();
    if (remote.reserved) reject("has reserved bits set in its remote address");
    request_.remoteAddress = be64toh(remote.raddr);
    request_.rkey = be32toh(remote.rkey);
    if (isAtomic(head_.opcode)) {
      const auto operands = take<mlx5_wqe_atomic_seg>();
      request_.operand = be64toh(operands.swap_add);
      request_.compare = be64toh(operands.compare);
    }
    if (next_ < end_ || isAtomic(head_.opcode)) readData();
    if (next_ != end_) reject("has a ds that does not fit its segments");
  }

 private:
  [[noreturn]] void reject(const char* fault) const {
    bug("entry %u of QP %#x %s (index %u, opcode %#x, qpn %#x, ds %u)", static_cast<unsigned>(request_.id & 0xffff),
        qp_.number, fault, head_.index, head_.opcode, head_.qpn, head_.segments);
  }

  template <class Segment>
  Segment take() {
    if (next_ + sizeof(Segment) > end_) reject("has a ds that is too small");
    Segment segment;
    std::memcpy(&segment, next_, sizeof segment);
    next_ += sizeof segment;
    return segment;
  }

  void readControl() {
    if (head_.index != (request_.id & 0xffff)) reject("has the wrong index");
    if (head_.qpn != qp_.number) reject("has the wrong qpn");
    if (head_.blocks() > 2) reject("has a ds of more than two basic blocks");
    if (request_.blocks != head_.blocks()) reject("has a ds of 0, or one that the doorbell record does not cover");
    const auto control = take<mlx5_wqe_ctrl_seg>();
    if (head_.modifier || control.signature || control.dci_stream_channel_id || control.imm ||
        (control.fm_ce_se & ~(MLX5_WQE_CTRL_CQ_UPDATE | MLX5_WQE_CTRL_FENCE)))
      reject("has reserved bits set in its control segment");
    request_.signalled = control.fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE;
    request_.fenced = control.fm_ce_se & MLX5_WQE_CTRL_FENCE;
  }

  void readAddressVector() {
    const auto vector = take<mlx5_wqe_av>();
    const uint32_t target = be32toh(vector.dqp_dct);
    if ((target & 0xff000000) != MLX5_EXTENDED_UD_AV) reject("needs the extension bit, alone, above its DCT number");
    request_.destination = {resolveAddressVector(qp_.nicIndex, vector), target & 0xffffff};
    request_.dcKey = be64toh(vector.key.dc_key);
  }

  void readData() {
    const std::byte* start = next_;
    const auto data = take<mlx5_wqe_data_seg>();
    const uint32_t count = be32toh(data.byte_count);
    if (!(count & MLX5_INLINE_SEG)) {
      request_.length = count == 0 ? 1U << 31 : count;  // Which is why the provider leaves an empty segment out.
      request_.lkey = be32toh(data.lkey);
      request_.localAddress = be64toh(data.addr);
      return;
    }
    if (head_.opcode != MLX5_OPCODE_RDMA_WRITE) reject("has inline data, but is no write");
    request_.length = count & ~MLX5_INLINE_SEG;
    request_.inlineData = start + sizeof count;
    if (std::cmp_greater(request_.length, end_ - request_.inlineData)) reject("has more inline data than its ds holds");
    next_ = start + roundUp(sizeof count + request_.length, kSegmentBytes);
  }

  const Qp& qp_;
  const EntryHead head_;
  const std::byte* next_;
  const std::byte* const end_;
  Request& request_;
};

/// Calls `visit(offset, bytes)` for the one or two pieces of the ring that hold a range of blocks.
template <class Visit>
void forEachPiece(const Qp& qp, uint64_t begin, uint64_t end, Visit visit) {
  while (begin < end) {
    const size_t slot = begin % qp.sendBlocks;
    const size_t blocks = std::min<size_t>(end - begin, qp.sendBlocks - slot);
    visit(slot * kBlockBytes, blocks * kBlockBytes);
    begin += blocks;
  }
}

uint32_t readDoorbellRecord(const Qp& qp) {
  const Memory record = qp.record.memory() + MLX5_SND_DBR * sizeof(uint32_t);
  uint32_t value = 0;
  if (record.gpu) return record.read(&value, sizeof value), be32toh(value);
  // Pairs with the program's store, which follows the entries. That may be of both counts at once, and ThreadSanitizer
  // pairs only accesses that start at one address.
  value = __atomic_load_n(reinterpret_cast<uint32_t*>(record.at), __ATOMIC_ACQUIRE);
  __atomic_load_n(reinterpret_cast<uint64_t*>(qp.record.memory().at), __ATOMIC_ACQUIRE);
  return be32toh(value);
}

void admitEntries(Qp& qp, uint64_t end) {
  DirectQueue& queue = *qp.direct;
  std::byte* copy = queue.copy.get();
  forEachPiece(qp, queue.fetched, end,
               [&](size_t offset, size_t bytes) { (queue.entries + offset).startRead(copy + offset, bytes); });
  finishGpuCopies();
  const uint64_t before = qp.posted;
  while (queue.fetched < end) {
    const size_t slot = queue.fetched & (qp.sendBlocks - 1);
    const std::byte* entry = copy + slot * kBlockBytes;
    if (slot + 1 == qp.sendBlocks) std::memcpy(copy + qp.sendBlocks * kBlockBytes, copy, kBlockBytes);
    const EntryHead head(entry);
    Request& request = qp.request(qp.posted) = {};
    request.id = queue.fetched;
    request.opcode = head.opcode;
    request.blocks = std::clamp<uint64_t>(head.blocks(), 1, end - queue.fetched);
    if (qp.phase != IBV_QPS_ERR) EntryReader(qp, entry, request).read();
    for (unsigned i = 0; i < request.blocks; ++i) queue.shapes[queue.fetched++ & 0xffff] = i == 0 ? head.shape() : 0;
    admitRequest(qp);
  }
  nic().counters.directEntries += qp.posted - before;
}

void checkDoorbell(const Qp& qp) {
  const DirectQueue& queue = *qp.direct;
  const EntryHead head(&queue.lastDoorbell);
  const uint64_t age = (queue.fetched - head.index) & 0xffff;
  // A doorbell ahead of the record looks like a very old one. In the largest queue nothing tells them apart.
  const uint64_t oldest = qp.sendBlocks == kMaxQueueBlocks ? 0xffff : 0x10000 - qp.sendBlocks;
  if (age == 0 || age > std::min(oldest, queue.fetched) || head.qpn != qp.number || head.modifier != 0 ||
      head.segments == 0 || head.shape() != queue.shapes[head.index])
    bug("doorbell %016lx of QP %#x is not the start of an entry that the doorbell record, %lu, covers",
        be64toh(queue.lastDoorbell), qp.number, queue.fetched & 0xffff);
}

}  // namespace

bool answerDoorbell(Qp& qp) {
  DirectQueue& queue = *qp.direct;
  // Pairs with the program's ring, which follows the record.
  const uint64_t doorbell = __atomic_load_n(queue.threadDomain->doorbell(), __ATOMIC_ACQUIRE);
  if (doorbell == queue.lastDoorbell || queue.abandoned) return false;
  queue.lastDoorbell = doorbell;
  ++nic().counters.doorbells;
  const bool failed = qp.phase == IBV_QPS_ERR;
  if (!failed && qp.phase != IBV_QPS_RTS) bug("the doorbell of QP %#x rang before RTS", qp.number);

  const uint32_t record = readDoorbellRecord(qp);
  const uint64_t end = queue.fetched + ((record - queue.fetched) & 0xffff);
  if (record > 0xffff || end - queue.released > qp.sendBlocks) {
    if (failed) return queue.abandoned = true;  // A program need not wait for room in a queue that has failed.
    if (record > 0xffff) bug("the doorbell record of QP %#x is %#x, which has more than 16 bits", qp.number, record);
    bug("the doorbell record of QP %#x went from %lu to %u: backwards, or more than %u basic blocks beyond the last "
        "completion, at %lu",
        qp.number, queue.fetched & 0xffff, record, qp.sendBlocks, queue.released & 0xffff);
  }
  admitEntries(qp, end);
  if (!failed) checkDoorbell(qp);
  return true;
}

void checkEntriesUnchanged(const Qp& qp, uint64_t end) {
  const DirectQueue& queue = *qp.direct;
  forEachPiece(qp, queue.released, end, [&](size_t offset, size_t bytes) {
    const Memory piece = queue.entries + offset;
    std::vector<std::byte> fromGpu(piece.gpu ? bytes : 0);
    if (piece.gpu) piece.read(fromGpu.data(), bytes);
    if (std::memcmp(piece.gpu ? fromGpu.data() : piece.at, queue.copy.get() + offset, bytes) != 0)
      bug("an entry of QP %#x between %lu and %lu was overwritten before its completion", qp.number,
          queue.released & 0xffff, end & 0xffff);
  });
}

}  // namespace nic_model
