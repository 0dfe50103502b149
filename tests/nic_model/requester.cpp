#include "requester.hpp"

#include "completions.hpp"
#include "direct_queue.hpp"
#include "nic.hpp"
#include "ports.hpp"
#include "regions.hpp"

namespace nic_model {
namespace {

constexpr uint32_t kLargestPart = 64 << 10;
constexpr size_t kLinkBacklog = 256 << 10;
constexpr size_t kMostAwaitedBytes = 1 << 20;

/// What a part of a read adds to Qp::bytesAwaited. Never 0, so that a fence waits for an empty read too.
size_t awaitedFor(uint32_t bytes) { return sizeof(Reply) + bytes; }

void countRequest(const Qp& qp, const Request& request, NicModelCounters& counters) {
  counters.signalled += request.signalled;
  counters.inlined += request.inlineData != nullptr;
  counters.fenced += request.fenced;
  counters.writes += request.opcode == MLX5_OPCODE_RDMA_WRITE;
  counters.writesWithImmediate += request.opcode == MLX5_OPCODE_RDMA_WRITE_IMM;
  counters.reads += request.opcode == MLX5_OPCODE_RDMA_READ;
  counters.fetchAdds += request.opcode == MLX5_OPCODE_ATOMIC_FA;
  counters.compareSwaps += request.opcode == MLX5_OPCODE_ATOMIC_CS;
  counters.nops += request.opcode == MLX5_OPCODE_NOP;
  counters.bytesByNic[qp.nicIndex] += request.length;
  counters.mostOutstanding = std::max(counters.mostOutstanding, qp.posted - qp.released);
}

void failRequest(Qp& qp, Request& request, ibv_wc_status status) {
  request.status = status;
  request.finished = qp.halted = true;
  if (status == IBV_WC_RETRY_EXC_ERR && qp.giveUpTime == 0)
    qp.giveUpTime = nic().now + static_cast<int64_t>(settings().retryMilliseconds) * 1'000'000;
}

/// Looked up anew for each part, because the region may have gone meanwhile.
std::optional<Memory> localMemoryOf(const Qp& qp, const Request& request) {
  if (request.inlineData || request.length == 0) return Memory{};
  const unsigned access = isWrite(request.opcode) ? 0 : IBV_ACCESS_LOCAL_WRITE;
  return translateLocal(qp, request.lkey, request.localAddress, request.length, access);
}

uint32_t partSize(const Request& request) {
  if (settings().seed == 0) return kLargestPart;
  return std::clamp<size_t>(roundUp(request.length / 4, 64), 256, kLargestPart);
}

int64_t retryTimeOf(const Qp& qp) {
  return qp.timeout == 0 ? kNever / 2 : (qp.retries + 1) * (int64_t{4096} << qp.timeout);
}

void beginRequest(Qp& qp, Request& request) {
  request.roundTrip = qp.roundTripsEnded + 1;
  nic().counters.roundTrips += std::exchange(qp.roundTripsBegun, request.roundTrip) < request.roundTrip;
  qp.readsAndAtomicsAwaited += !isWrite(request.opcode);
}

void sendPart(Qp& qp, const Request& request, const Memory& local, Link& link) {
  const Packet packet{.address = request.remoteAddress,
                      .operand = request.operand,
                      .compare = request.compare,
                      .dcKey = request.dcKey,
                      .sendTime = nic().now,
                      .retryTime = retryTimeOf(qp),
                      .sourceId = qp.id,
                      .sourceQpn = qp.number,
                      .targetQpn = request.destination.qpn,
                      .sequence = static_cast<uint32_t>(qp.sent),
                      .rkey = request.rkey,
                      .immediate = request.immediate,
                      .length = request.length,
                      .offset = qp.bytesSent,
                      .bytes = std::min(request.length - qp.bytesSent, partSize(request)),
                      .firstPsn = qp.sendPsn,
                      .sourceLid = qp.lid,
                      .targetLid = request.destination.lid,
                      .pkey = qp.pkey,
                      .opcode = request.opcode,
                      .mtu = qp.mtu,
                      .maxReadsAndAtomics = qp.maxReadsAndAtomics,
                      .dynamic = qp.kind == QpKind::Initiator};
  const bool carriesData = isWrite(request.opcode);
  std::byte* place = link.requests.push(sizeof packet + (carriesData ? packet.bytes : 0));
  std::memcpy(place, &packet, sizeof packet);
  if (!carriesData) {
    qp.bytesAwaited += awaitedFor(packet.bytes);
  } else if (request.inlineData) {
    std::memcpy(place + sizeof packet, request.inlineData + packet.offset, packet.bytes);
  } else {
    (local + packet.offset).startRead(place + sizeof packet, packet.bytes);
  }
  qp.bytesSent = packet.isLast() ? 0 : qp.bytesSent + packet.bytes;
  qp.sent += packet.isLast();
}

/// Sends a part of the oldest request that has one left, or fails it. False if it has to wait.
bool advanceRequest(Qp& qp) {
  Request& request = qp.request(qp.sent);
  if (request.status != IBV_WC_SUCCESS) return request.finished = qp.halted = true;
  if (request.fenced && qp.bytesSent == 0 && qp.bytesAwaited > 0) return false;
  if (request.opcode == MLX5_OPCODE_NOP) {
    ++qp.sent;
    return request.finished = true;
  }
  if (!isWrite(request.opcode) && qp.bytesAwaited > kMostAwaitedBytes) return false;
  if (!isWrite(request.opcode) && qp.bytesSent == 0 && qp.readsAndAtomicsAwaited >= qp.maxReadsAndAtomics) return false;
  if (awaitsLink(qp.nicIndex, qp.port, request.postTime, retryTimeOf(qp))) return false;
  const std::optional<Memory> local = localMemoryOf(qp, request);
  const std::optional<uint32_t> node = request.destination.node();
  Link* link = node && isPortUp(qp.nicIndex, qp.port) ? nic().fabric.linkTo(*node) : nullptr;
  if (!local || !link) {
    failRequest(qp, request, local ? IBV_WC_RETRY_EXC_ERR : IBV_WC_LOC_PROT_ERR);
    return true;
  }
  if (link->requests.size() > kLinkBacklog) return false;
  if (qp.bytesSent == 0) beginRequest(qp, request);
  sendPart(qp, request, *local, *link);
  return true;
}

void applyReply(Qp* qp, const Reply& reply, const std::byte* data) {
  Request& request = qp->request(reply.sequence);
  if (request.finished) return;
  if (reply.status != IBV_WC_SUCCESS) return failRequest(*qp, request, static_cast<ibv_wc_status>(reply.status));
  qp->roundTripsEnded = std::max(qp->roundTripsEnded, request.roundTrip);
  if (isWrite(request.opcode)) {
    request.finished = true;
    return;
  }
  const std::optional<Memory> local = localMemoryOf(*qp, request);
  if (!local) return failRequest(*qp, request, IBV_WC_LOC_PROT_ERR);
  (*local + reply.offset).startWrite(data, reply.bytes);
  qp->bytesAwaited -= awaitedFor(reply.bytes);
  request.bytesPlaced += reply.bytes;
  request.finished = request.bytesPlaced == request.length;
  qp->readsAndAtomicsAwaited -= request.finished;
}

/// With a seed, the responses to reads are placed out of order too.
void takeReply(const Reply& reply, const std::byte* data) {
  Qp* qp = nic().slotOf(reply.sourceQpn);
  if (!qp || qp->id != reply.sourceId || qp->phase != IBV_QPS_RTS) return;
  const std::optional<Reply> late = std::exchange(qp->lateReply, std::nullopt);
  const bool isRead = qp->request(reply.sequence).opcode == MLX5_OPCODE_RDMA_READ && reply.status == IBV_WC_SUCCESS;
  const bool isAnotherDue = qp->bytesAwaited > awaitedFor(reply.bytes) && !qp->halted;
  if (!late && isRead && isAnotherDue && settings().seed != 0 && nic().random() % 2) {
    qp->lateReply = reply;
    qp->lateData.assign(data, data + reply.bytes);
    return;
  }
  applyReply(qp, reply, data);
  if (late) applyReply(qp, *late, qp->lateData.data());
}

void flushRequests(Qp& qp) {
  while (qp.retired < qp.posted) completeSend(qp, qp.retired++, IBV_WC_WR_FLUSH_ERR);
  qp.sent = qp.posted;
}

}  // namespace

void admitRequest(Qp& qp) {
  Nic& model = nic();
  Request& request = qp.request(qp.posted++);
  request.postTime = clockNow();
  countRequest(qp, request, model.counters);
  if (qp.phase == IBV_QPS_ERR) return flushRequests(qp);
  if (qp.maxReadsAndAtomics == 0 && (request.opcode == MLX5_OPCODE_RDMA_READ || isAtomic(request.opcode)))
    bug("QP %#x got a read or an atomic, but its max_rd_atomic is 0", qp.number);
  if (request.length > model.settings.maxMessage || (isAtomic(request.opcode) && request.length != 8))
    request.status = IBV_WC_LOC_LEN_ERR;
  if (isAtomic(request.opcode) && !model.settings.atomics) request.status = IBV_WC_LOC_QP_OP_ERR;
  if (model.requestsUntilFailure && (*model.requestsUntilFailure)-- == 0) {
    request.status = model.failure;
    model.requestsUntilFailure.reset();
  }
}

bool sendRequests(Qp& qp) {
  Nic& model = nic();
  if (model.settings.seed != 0) {
    // Reading a source late exposes a program that reuses it before the completion.
    if (qp.sendTime == 0) qp.sendTime = model.now + model.randomDelay();
    if (!model.reached(qp.sendTime)) return false;
  }
  bool worked = false;
  while (qp.sent < qp.posted && !qp.halted && advanceRequest(qp)) worked = true;
  if (qp.sent == qp.posted) qp.sendTime = 0;
  return worked;
}

bool takeReplies(Link& link) {
  bool worked = false;
  for (Reply reply{}; link.replies.size() >= sizeof reply; worked = true) {
    std::memcpy(&reply, link.replies.front(), sizeof reply);
    if (link.replies.size() < sizeof reply + reply.bytes) break;
    takeReply(reply, link.replies.front() + sizeof reply);
    link.replies.pop(sizeof reply + reply.bytes);
  }
  return worked;
}

bool retireRequests(Qp& qp) {
  const uint64_t first = qp.retired;
  uint64_t end = first, releasedBlocks = 0;
  for (; end < qp.posted; ++end) {
    const Request& request = qp.request(end);
    if (!request.finished || request.status != IBV_WC_SUCCESS) break;
    if (request.signalled) releasedBlocks = request.id + request.blocks;
  }
  if (qp.direct) checkEntriesUnchanged(qp, releasedBlocks);
  for (; qp.retired < end; ++qp.retired)
    if (qp.request(qp.retired).signalled) completeSend(qp, qp.retired, IBV_WC_SUCCESS);

  if (end < qp.posted && qp.request(end).finished) {
    const ibv_wc_status status = qp.request(end).status;
    if (status != IBV_WC_RETRY_EXC_ERR || nic().reached(qp.giveUpTime)) {
      nic().responder.settle();  // Whoever sees the error may let the memory go.
      completeSend(qp, qp.retired++, status);
      enterErrorState(qp);
    }
  }
  return qp.retired > first;
}

void loseRequestsTo(uint32_t node) {
  for (Qp* qp : nic().qps) {
    const uint64_t begun = std::min(qp->posted, qp->sent + (qp->bytesSent > 0));
    for (uint64_t sequence = qp->retired; sequence < begun; ++sequence) {
      Request& request = qp->request(sequence);
      if (!request.finished && request.destination.node() == node) failRequest(*qp, request, IBV_WC_RETRY_EXC_ERR);
    }
  }
}

void enterErrorState(Qp& qp) {
  nic().responder.settle();
  qp.phase = IBV_QPS_ERR;
  flushRequests(qp);
  flushReceives(qp);
}

}  // namespace nic_model
