#include "host_queue.hpp"

#include "completions.hpp"
#include "nic.hpp"
#include "regions.hpp"
#include "requester.hpp"

namespace nic_model {
namespace {

uint8_t hardwareOpcode(ibv_wr_opcode opcode) {
  switch (opcode) {
    case IBV_WR_RDMA_WRITE:
      return MLX5_OPCODE_RDMA_WRITE;
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      return MLX5_OPCODE_RDMA_WRITE_IMM;
    case IBV_WR_RDMA_READ:
      return MLX5_OPCODE_RDMA_READ;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      return MLX5_OPCODE_ATOMIC_FA;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      return MLX5_OPCODE_ATOMIC_CS;
    default:
      bug("opcode %d of ibv_post_send is not modelled", opcode);
  }
}

void setTarget(Request& request, const ibv_send_wr& wr) {
  if (isAtomic(request.opcode)) {
    request.remoteAddress = wr.wr.atomic.remote_addr;
    request.rkey = wr.wr.atomic.rkey;
    request.operand = request.opcode == MLX5_OPCODE_ATOMIC_FA ? wr.wr.atomic.compare_add : wr.wr.atomic.swap;
    request.compare = wr.wr.atomic.compare_add;
  } else {
    request.remoteAddress = wr.wr.rdma.remote_addr;
    request.rkey = wr.wr.rdma.rkey;
    request.immediate = wr.imm_data;
  }
}

int copyInlineData(Qp& qp, Request& request) {
  if (!isWrite(request.opcode)) bug("QP %#x got an inline request that is no write", qp.number);
  if (request.length > qp.granted.max_inline_data) return ENOMEM;
  if (request.length == 0) return 0;
  if (request.localAddress >> 48) bug("QP %#x got inline data at an iova, where an address is needed", qp.number);
  std::byte* copy = &qp.inlineData[qp.posted % qp.requestSlots * qp.granted.max_inline_data];
  const auto* source = reinterpret_cast<void*>(request.localAddress);  // NOLINT(performance-no-int-to-ptr)
  std::memcpy(copy, source, request.length);
  request.inlineData = copy;
  return 0;
}

/// A small result may arrive in the completion, from where the provider copies it to the SGE's address as it stands.
void checkScatterToCqe(const Qp& qp, const Request& request) {
  if (!qp.scattersToCqe || isWrite(request.opcode) || request.length == 0 || request.length > 32) return;
  const std::optional<Memory> local = translateLocal(qp, request.lkey, request.localAddress, request.length, 0);
  if (local && (local->gpu || reinterpret_cast<uintptr_t>(local->at) != request.localAddress))
    bug("QP %#x scatters to the CQE, so a small result needs host memory whose iova is its address", qp.number);
}

int postOne(Qp& qp, const ibv_send_wr& wr) {
  if (qp.posted - qp.released >= qp.granted.max_send_wr) return ENOMEM;
  if (wr.num_sge < 0 || std::cmp_greater(wr.num_sge, qp.granted.max_send_sge)) return ENOMEM;
  if (wr.num_sge > 1) bug("more than one SGE is not modelled");
  if (wr.send_flags & ~(IBV_SEND_SIGNALED | IBV_SEND_INLINE | IBV_SEND_FENCE))
    bug("the send flags %#x are not modelled", wr.send_flags);
  Request& request = qp.request(qp.posted) = {};
  request.id = wr.wr_id;
  request.opcode = hardwareOpcode(wr.opcode);
  if (isAtomic(request.opcode) && !settings().atomics) return EOPNOTSUPP;
  request.signalled = qp.signalsAll || (wr.send_flags & IBV_SEND_SIGNALED);
  request.fenced = wr.send_flags & IBV_SEND_FENCE;
  request.destination = qp.peer;
  setTarget(request, wr);
  if (wr.num_sge == 1) {
    request.localAddress = wr.sg_list->addr;
    request.length = wr.sg_list->length;
    request.lkey = wr.sg_list->lkey;
  }
  if (wr.send_flags & IBV_SEND_INLINE)
    if (const int error = copyInlineData(qp, request)) return error;
  checkScatterToCqe(qp, request);
  admitRequest(qp);
  return 0;
}

Qp& hostQp(ibv_qp* handle) {
  Qp& qp = *static_cast<Qp*>(handle);
  if (isInherited(qp.context)) bug("QP %#x was used in a forked child", qp.number);
  if (qp.direct || qp.kind != QpKind::Reliable) bug("QP %#x is direct, but got a request through verbs", qp.number);
  return qp;
}

}  // namespace

int postSend(ibv_qp* handle, ibv_send_wr* chain, ibv_send_wr** refused) {
  Lock lock;
  Qp& qp = hostQp(handle);
  if (qp.phase != IBV_QPS_RTS && qp.phase != IBV_QPS_ERR) bug("QP %#x got a request before RTS", qp.number);
  const uint64_t before = qp.posted;
  int error = 0;
  while (chain && (error = postOne(qp, *chain)) == 0) chain = chain->next;
  if (error) *refused = chain;
  NicModelCounters& counters = nic().counters;
  ++counters.posts;
  counters.requests += qp.posted - before;
  counters.longestChain = std::max(counters.longestChain, qp.posted - before);
  lock.wakeEngine();
  return error;
}

int postReceive(ibv_qp* handle, ibv_recv_wr* chain, ibv_recv_wr** refused) {
  const Lock lock;
  Qp& qp = hostQp(handle);
  if (qp.phase == IBV_QPS_RESET) bug("QP %#x got a receive before INIT", qp.number);
  for (; chain; chain = chain->next) {
    const bool full = qp.receivesPosted - qp.receivesReleased >= qp.receiveSlots;
    if (full || std::cmp_greater(chain->num_sge, qp.granted.max_recv_sge)) {
      *refused = chain;
      return full ? ENOMEM : EINVAL;
    }
    qp.receiveIds[qp.receivesPosted++ % qp.receiveSlots] = chain->wr_id;
    if (qp.phase == IBV_QPS_ERR) flushReceives(qp);
  }
  return 0;
}

int pollCq(ibv_cq* handle, int count, ibv_wc* completions) {
  Cq& cq = *static_cast<Cq*>(handle);
  if (cq.direct) bug("a direct CQ was polled through verbs");
  if (count < 0) bug("ibv_poll_cq was asked for %d completions", count);
  std::atomic<uint64_t>& largest = nic().largestPoll;
  for (uint64_t seen = largest.load(std::memory_order_relaxed); std::cmp_less(seen, count);)
    if (largest.compare_exchange_weak(seen, count, std::memory_order_relaxed)) break;
  if (!cq.hasCompletions) return 0;  // Spinning on an empty queue must not keep the engine from its lock.

  const Lock lock;
  int taken = 0;
  for (; taken < count && cq.polled < cq.written; ++taken) {
    const Completion& completion = cq.ring[cq.polled++ % cq.slots()];
    completions[taken] = completion.wc;
    (completion.isReceive ? completion.qp->receivesReleased : completion.qp->released) = completion.releases;
  }
  cq.hasCompletions = cq.polled < cq.written;
  return taken;
}

int armCq(ibv_cq* handle, int solicitedOnly) {
  Cq& cq = *static_cast<Cq*>(handle);
  if (solicitedOnly || cq.direct) bug("solicited events, and events of a direct CQ, are not modelled");
  cq.armed = true;  // As verbs has it, completions that are already there raise no event.
  return 0;
}

}  // namespace nic_model
