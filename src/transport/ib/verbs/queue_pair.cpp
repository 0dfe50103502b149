#include "transport/ib/verbs/queue_pair.hpp"

#include "base/file.hpp"

namespace weft::detail::ib {

namespace {

/// Each step's mask picks from these what it needs.
ibv_qp_attr attributesToward(const Port& port, const PortAddress& remote) {
  constexpr uint8_t kNotReadyTimer = 12;  // 0.64 ms
  constexpr uint8_t kEndlessRetries = 7;
  ibv_qp_attr attributes{};
  attributes.port_num = port.number;
  attributes.pkey_index = port.pkeyIndexToward(remote);
  attributes.qp_access_flags = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                               (port.address.hasAtomics != 0 ? IBV_ACCESS_REMOTE_ATOMIC : 0);
  attributes.ah_attr = port.routeTo(remote);
  attributes.path_mtu = static_cast<ibv_mtu>(std::min(port.address.mtu, remote.mtu));
  attributes.max_dest_rd_atomic = port.address.maxReadsServed;
  attributes.max_rd_atomic = std::min(port.address.maxReadsAsked, remote.maxReadsServed);
  attributes.min_rnr_timer = kNotReadyTimer;
  attributes.timeout = port.options.timeout;
  attributes.retry_cnt = port.options.retries;
  attributes.rnr_retry = kEndlessRetries;
  return attributes;
}

void move(ibv_qp& pair, const Port& port, ibv_qp_attr attributes, ibv_qp_state state, int mask) {
  attributes.qp_state = state;
  const char* name = state == IBV_QPS_INIT ? "INIT" : state == IBV_QPS_RTR ? "RTR" : "RTS";
  port.nic->check(verbs().ibv_modify_qp(&pair, &attributes, IBV_QP_STATE | mask),
                  text("move a queue pair of port {} to {}", port.number, name));
}

constexpr int kToInit = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
constexpr int kToReceive = IBV_QP_AV | IBV_QP_PATH_MTU;
constexpr int kToSend = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

}  // namespace

PairAddress PairAddress::of(const ibv_qp& pair) {
  return {pair.qp_num, std::bit_cast<uint32_t>(makeRandom<std::array<uint8_t, 4>>()) >> 8U};
}

void requirePairNumber(uint64_t number) {
  if (number >> 24U != 0) throwInvalid("the peer's queue pair has a number of more than 24 bits");
}

void connectReliable(ibv_qp& pair, const Port& port, const PairAddress& own, const PortAddress& remotePort,
                     const PairAddress& remote) {
  requirePairNumber(remote.number | remote.firstPacket);
  ibv_qp_attr attributes = attributesToward(port, remotePort);
  attributes.dest_qp_num = remote.number;
  attributes.rq_psn = remote.firstPacket;
  attributes.sq_psn = own.firstPacket;
  move(pair, port, attributes, IBV_QPS_INIT, kToInit | IBV_QP_ACCESS_FLAGS);
  move(pair, port, attributes, IBV_QPS_RTR,
       kToReceive | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  move(pair, port, attributes, IBV_QPS_RTS, kToSend);
}

// These two have no one peer, so the route only names the port and its GID.

void startDynamicInitiator(ibv_qp& pair, const Port& port) {
  const ibv_qp_attr attributes = attributesToward(port, port.address);
  move(pair, port, attributes, IBV_QPS_INIT, kToInit);
  move(pair, port, attributes, IBV_QPS_RTR, kToReceive);
  move(pair, port, attributes, IBV_QPS_RTS, kToSend);
}

void startDynamicTarget(ibv_qp& pair, const Port& port) {
  ibv_qp_attr attributes = attributesToward(port, port.address);
  attributes.qp_access_flags &= ~IBV_ACCESS_LOCAL_WRITE;
  move(pair, port, attributes, IBV_QPS_INIT, kToInit | IBV_QP_ACCESS_FLAGS);
  move(pair, port, attributes, IBV_QPS_RTR, kToReceive | IBV_QP_MIN_RNR_TIMER);
}

void halt(ibv_qp& pair) noexcept {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_ERR;
  verbs().ibv_modify_qp(&pair, &attributes, IBV_QP_STATE);
}

QueuePair::QueuePair(const Port& port, Shape shape) : port_(port), shape_(shape) {
  const Nic& nic = *port.nic;
  const auto makeCompletionQueue = [&](uint32_t entries, ibv_comp_channel* events) {
    return nic.own(verbs().ibv_create_cq(nic.context(), static_cast<int>(entries), nullptr, events, 0),
                   verbs().ibv_destroy_cq, text("make a completion queue of {} entries", entries));
  };
  sent_ = makeCompletionQueue(shape.completions, nullptr);
  if (shape.receives > 0) {
    const ReservedStandardDescriptors reserved;
    events_ = nic.own(verbs().ibv_create_comp_channel(nic.context()), verbs().ibv_destroy_comp_channel,
                      "make a completion channel");
    received_ = makeCompletionQueue(shape.receives, events());
  }

  // No call tells how much a NIC can inline, and inlining makes each entry larger, so that fewer fit.
  ibv_qp* made = nullptr;
  for (const uint32_t bytes : {kInlineBytes, kInlineBytes / 2, 0U}) {
    ibv_qp_init_attr wanted{};
    wanted.qp_type = IBV_QPT_RC;
    wanted.send_cq = sent();
    wanted.recv_cq = received_ ? received() : sent();
    wanted.cap = {shape.sends, shape.receives, 1, 1, bytes};
    made = verbs().ibv_create_qp(nic.domain(), &wanted);
    inlineBytes_ = std::min(wanted.cap.max_inline_data, kInlineBytes);
    if (made != nullptr || errno != EINVAL) break;
  }
  pair_ = nic.own(made, verbs().ibv_destroy_qp, "make a queue pair (see maxSendWr and maxRecvWr)");
  address_ = PairAddress::of(*pair_);
}

}  // namespace weft::detail::ib
