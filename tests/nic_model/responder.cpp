#include "responder.hpp"

#include "completions.hpp"
#include "nic.hpp"
#include "ports.hpp"
#include "regions.hpp"
#include "requester.hpp"

namespace nic_model {
namespace {

/// The top bit marks a full member, and two limited members cannot talk to each other.
bool sharePartition(uint16_t one, uint16_t other) {
  return (one & 0x7fff) != 0 && (one & 0x7fff) == (other & 0x7fff) && ((one | other) & 0x8000);
}

/// Null if the packet would go unanswered.
Qp* findTarget(const Packet& packet) {
  Qp* qp = nic().slotOf(packet.targetQpn);
  if (!qp || (qp->phase != IBV_QPS_RTR && qp->phase != IBV_QPS_RTS)) return nullptr;
  if (qp->number != packet.targetQpn || qp->lid != packet.targetLid || !isPortUp(qp->nicIndex, qp->port))
    return nullptr;
  if (!areConnected(packet.sourceLid, qp->lid) || !sharePartition(packet.pkey, qp->pkey)) return nullptr;
  if (packet.dynamic) return qp->kind == QpKind::Target ? qp : nullptr;
  const bool connected = qp->peer.lid == packet.sourceLid && qp->peer.qpn == packet.sourceQpn;
  return qp->kind == QpKind::Reliable && connected ? qp : nullptr;
}

void checkEndsAgree(const Qp& qp, const Packet& packet) {
  if (packet.mtu != qp.mtu) bug("QP %#x and QP %#x have different MTUs", packet.sourceQpn, qp.number);
  if (packet.dynamic) return;
  if (packet.firstPsn != qp.receivePsn)
    bug("QP %#x starts at PSN %u, but its peer expects %u", packet.sourceQpn, packet.firstPsn, qp.receivePsn);
  if (packet.maxReadsAndAtomics > qp.maxPeerReadsAndAtomics)
    bug("QP %#x has max_rd_atomic %u, above its peer's max_dest_rd_atomic %u", packet.sourceQpn,
        packet.maxReadsAndAtomics, qp.maxPeerReadsAndAtomics);
}

unsigned accessFor(uint8_t opcode) {
  if (isWrite(opcode)) return IBV_ACCESS_REMOTE_WRITE;
  return isAtomic(opcode) ? IBV_ACCESS_REMOTE_ATOMIC : IBV_ACCESS_REMOTE_READ;
}

/// Fills in the queue pair and the memory, and returns the status that the sender is to see.
ibv_wc_status checkOperation(Operation& operation) {
  const Packet& packet = operation.packet;
  const Qp* qp = operation.qp = findTarget(packet);
  if (!qp) return IBV_WC_RETRY_EXC_ERR;
  checkEndsAgree(*qp, packet);
  if (packet.dynamic && packet.dcKey != qp->dcKey) return IBV_WC_REM_ACCESS_ERR;
  const unsigned access = accessFor(packet.opcode);
  if (!(qp->access & access)) return IBV_WC_REM_INV_REQ_ERR;
  if (isAtomic(packet.opcode) && (packet.address % 8 != 0 || !settings().atomics)) return IBV_WC_REM_INV_REQ_ERR;
  if (packet.length == 0) return IBV_WC_SUCCESS;  // No key is needed for no bytes.
  const std::optional<Memory> memory = translateRemote(*qp, packet.rkey, packet.address, packet.length, access);
  if (!memory) return IBV_WC_REM_ACCESS_ERR;
  operation.target = *memory + packet.offset;
  return IBV_WC_SUCCESS;
}

}  // namespace

void execute(const Operation& operation, const std::byte* data, std::byte* result) {
  const Packet& packet = operation.packet;
  if (isWrite(packet.opcode)) {
    operation.target.startWrite(data, packet.bytes);
    if (packet.opcode == MLX5_OPCODE_RDMA_WRITE_IMM && packet.isLast()) completeReceive(*operation.qp, packet);
  } else if (isAtomic(packet.opcode)) {
    const uint64_t old = operation.target.update([&](uint64_t value) {
      if (packet.opcode == MLX5_OPCODE_ATOMIC_FA) return value + packet.operand;
      return value == packet.compare ? packet.operand : value;
    });
    std::memcpy(result, &old, sizeof old);
  } else {
    operation.target.startRead(result, packet.bytes);
  }
}

std::byte* answer(Link& link, const Packet& packet, ibv_wc_status status) {
  const bool succeeded = status == IBV_WC_SUCCESS;
  if (succeeded && isWrite(packet.opcode) && !packet.isLast()) return nullptr;
  const uint32_t bytes = succeeded && !isWrite(packet.opcode) ? packet.bytes : 0;
  const Reply reply{packet.sourceId, packet.sourceQpn, packet.sequence, packet.offset, bytes, status};
  std::byte* place = link.replies.push(sizeof reply + bytes);
  std::memcpy(place, &reply, sizeof reply);
  return place + sizeof reply;
}

bool Responder::serve(Link& link) {
  bool worked = false;
  for (Packet packet{}; link.requests.size() >= sizeof packet; worked = true) {
    std::memcpy(&packet, link.requests.front(), sizeof packet);
    const size_t bytes = sizeof packet + (isWrite(packet.opcode) ? packet.bytes : 0);
    if (link.requests.size() < bytes) break;
    const Qp* target = nic().slotOf(packet.targetQpn);
    if (target && awaitsLink(target->nicIndex, target->port, packet.sendTime, packet.retryTime)) break;
    take(link, packet, link.requests.front() + sizeof packet);
    link.requests.pop(bytes);
  }
  return worked;
}

void Responder::take(Link& link, const Packet& packet, const std::byte* data) {
  if (refused_.contains({&link, packet.sourceId})) return;
  Operation operation{packet, nullptr, {}};
  const ibv_wc_status status = checkOperation(operation);
  if (status != IBV_WC_SUCCESS) {
    settle();
    refused_.emplace(&link, packet.sourceId);
    answer(link, packet, status);
    // A dynamic target has other senders, and goes on serving them.
    if (operation.qp && !packet.dynamic) enterErrorState(*operation.qp);
  } else if (settings().seed != 0) {
    hold(link, operation, data);
  } else {
    execute(operation, data, answer(link, packet, status));
  }
}

void Responder::forget(Link& link) {
  settle();
  std::erase_if(refused_, [&](const Sender& sender) { return sender.first == &link; });
}

}  // namespace nic_model
