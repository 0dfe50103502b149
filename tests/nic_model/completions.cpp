#include "completions.hpp"

#include <unistd.h>

#include "nic.hpp"

namespace nic_model {
namespace {

uint8_t syndromeOf(ibv_wc_status status) {
  constexpr std::pair<ibv_wc_status, uint8_t> kSyndromes[] = {
      {IBV_WC_LOC_LEN_ERR, MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR},
      {IBV_WC_LOC_QP_OP_ERR, MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR},
      {IBV_WC_LOC_PROT_ERR, MLX5_CQE_SYNDROME_LOCAL_PROT_ERR},
      {IBV_WC_WR_FLUSH_ERR, MLX5_CQE_SYNDROME_WR_FLUSH_ERR},
      {IBV_WC_MW_BIND_ERR, MLX5_CQE_SYNDROME_MW_BIND_ERR},
      {IBV_WC_BAD_RESP_ERR, MLX5_CQE_SYNDROME_BAD_RESP_ERR},
      {IBV_WC_LOC_ACCESS_ERR, MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR},
      {IBV_WC_REM_INV_REQ_ERR, MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR},
      {IBV_WC_REM_ACCESS_ERR, MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR},
      {IBV_WC_REM_OP_ERR, MLX5_CQE_SYNDROME_REMOTE_OP_ERR},
      {IBV_WC_RETRY_EXC_ERR, MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR},
      {IBV_WC_RNR_RETRY_EXC_ERR, MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR},
      {IBV_WC_REM_ABORT_ERR, MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR}};
  for (const auto& [known, syndrome] : kSyndromes)
    if (known == status) return syndrome;
  return 0xff;  // The provider reads any other value as a general error.
}

/// The real values are not published. These are never 0, and never the syndrome itself.
uint8_t vendorSyndromeOf(ibv_wc_status status) { return 0xa0 + status; }

ibv_wc_opcode completionOpcode(uint8_t opcode) {
  if (isWrite(opcode)) return IBV_WC_RDMA_WRITE;
  if (opcode == MLX5_OPCODE_RDMA_READ) return IBV_WC_RDMA_READ;
  return opcode == MLX5_OPCODE_ATOMIC_FA ? IBV_WC_FETCH_ADD : IBV_WC_COMP_SWAP;
}

/// Whether a completion may be written. Flushes that find no room are lost, as they would be on hardware.
bool hasRoom(const Cq& cq, bool full, const Qp& qp, ibv_wc_status status) {
  if (full && status != IBV_WC_WR_FLUSH_ERR) bug("QP %#x overran its CQ of %d entries", qp.number, cq.cqe);
  nic().counters.completions += !full;
  return !full;
}

/// Only the fields that mean something after an error.
ibv_wc completionFor(const Qp& qp, uint64_t id, ibv_wc_status status) {
  ibv_wc wc{};
  wc.wr_id = id;
  wc.status = status;
  wc.qp_num = qp.number;
  if (status != IBV_WC_SUCCESS) wc.vendor_err = vendorSyndromeOf(status);
  return wc;
}

void addHostCompletion(Cq& cq, const Completion& completion) {
  if (!hasRoom(cq, cq.written - cq.polled == cq.slots() - 1, *completion.qp, completion.wc.status)) return;
  cq.ring[cq.written++ % cq.slots()] = completion;
  // Sequentially consistent with arming and then polling, so that one side or the other sees the completion.
  cq.hasCompletions = true;
  if (cq.armed.exchange(false) && cq.channel) {
    ++cq.unreadEvents;
    if (write(static_cast<Channel*>(cq.channel)->writeEnd, "", 1) != 1) bug("a channel was closed under its CQ");
  }
}

bool isDirectCqFull(const Cq& cq) {
  if (cq.ignoresOverrun) return false;
  // Pairs with the store by which the program gives entries back.
  const uint32_t consumed =
      be32toh(__atomic_load_n(reinterpret_cast<uint32_t*>(cq.record.memory().at), __ATOMIC_ACQUIRE));
  return ((cq.written - consumed) & 0xffffff) >= cq.slots();
}

void addDirectCompletion(Cq& cq, const Qp& qp, const Request& request, ibv_wc_status status) {
  if (!hasRoom(cq, isDirectCqFull(cq), qp, status)) return;
  const bool succeeded = status == IBV_WC_SUCCESS;
  mlx5_cqe64 entry{};
  entry.sop_drop_qpn = htobe32(static_cast<uint32_t>(request.opcode) << 24 | qp.number);
  entry.wqe_counter = htobe16(request.id & 0xffff);
  entry.op_own = (succeeded ? MLX5_CQE_REQ : MLX5_CQE_REQ_ERR) << 4 | (cq.written / cq.slots() & MLX5_CQE_OWNER_MASK);
  if (succeeded && !isWrite(request.opcode)) entry.byte_cnt = htobe32(request.length);
  uint64_t words[8];
  std::memcpy(words, &entry, sizeof words);
  if (!succeeded) {
    auto* bytes = reinterpret_cast<uint8_t*>(words);
    bytes[offsetof(mlx5_err_cqe, syndrome)] = syndromeOf(status);
    bytes[offsetof(mlx5_err_cqe, vendor_err_synd)] = vendorSyndromeOf(status);
  }
  const Memory slot = cq.buffer.memory() + cq.written++ % cq.slots() * sizeof entry;
  slot.startWrite(words, 56);
  (slot + 56).startWrite(&words[7], 8);  // One release store, which hands the entry over.
}

void spendReceive(Qp& qp, ibv_wc wc) {
  wc.wr_id = qp.receiveIds[qp.receivesUsed++ % qp.receiveSlots];
  addHostCompletion(qp.receiveCq(), {wc, &qp, true, qp.receivesUsed});
}

}  // namespace

void completeSend(Qp& qp, uint64_t sequence, ibv_wc_status status) {
  const Request& request = qp.request(sequence);
  if (qp.direct) {
    qp.released = sequence + 1;
    qp.direct->released = request.id + request.blocks;
    return addDirectCompletion(qp.sendCq(), qp, request, status);
  }
  ibv_wc wc = completionFor(qp, request.id, status);
  if (status == IBV_WC_SUCCESS) {
    wc.opcode = completionOpcode(request.opcode);
    if (!isWrite(request.opcode)) wc.byte_len = request.length;
  }
  addHostCompletion(qp.sendCq(), {wc, &qp, false, sequence + 1});
}

void completeReceive(Qp& qp, const Packet& packet) {
  if (qp.receivesUsed == qp.receivesPosted) bug("a write with immediate found no receive on QP %#x", qp.number);
  finishGpuCopies();
  ibv_wc wc = completionFor(qp, 0, IBV_WC_SUCCESS);
  wc.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
  wc.wc_flags = IBV_WC_WITH_IMM;
  wc.imm_data = packet.immediate;
  wc.byte_len = packet.length;
  spendReceive(qp, wc);
}

void flushReceives(Qp& qp) {
  while (qp.receivesUsed < qp.receivesPosted) spendReceive(qp, completionFor(qp, 0, IBV_WC_WR_FLUSH_ERR));
}

void purgeCompletions(Cq& cq, const Qp& qp) {
  if (cq.direct) return;
  uint64_t kept = cq.polled;
  for (uint64_t i = cq.polled; i < cq.written; ++i)
    if (cq.ring[i % cq.slots()].qp != &qp) cq.ring[kept++ % cq.slots()] = cq.ring[i % cq.slots()];
  cq.written = kept;
}

}  // namespace nic_model
