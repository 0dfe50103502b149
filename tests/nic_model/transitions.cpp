// ibv_modify_qp: which attributes each change of state takes, and which values they may have.
#include "nic.hpp"
#include "requester.hpp"

namespace nic_model {
namespace {

struct Transition {
  QpKind kind;
  ibv_qp_state from, to;
  int required, optional;
};

constexpr int kPlace = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
constexpr int kPath = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER;
constexpr int kPeer = IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC;
constexpr int kSending = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;

constexpr Transition kTransitions[] = {
    {QpKind::Reliable, IBV_QPS_RESET, IBV_QPS_INIT, kPlace | IBV_QP_ACCESS_FLAGS, 0},
    {QpKind::Reliable, IBV_QPS_INIT, IBV_QPS_RTR, kPath | kPeer, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
    {QpKind::Reliable, IBV_QPS_RTR, IBV_QPS_RTS, kSending, IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER},
    {QpKind::Initiator, IBV_QPS_RESET, IBV_QPS_INIT, kPlace, 0},
    {QpKind::Initiator, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QP_PATH_MTU, IBV_QP_PKEY_INDEX | IBV_QP_AV},
    {QpKind::Initiator, IBV_QPS_RTR, IBV_QPS_RTS, kSending, IBV_QP_MIN_RNR_TIMER},
    {QpKind::Target, IBV_QPS_RESET, IBV_QPS_INIT, kPlace | IBV_QP_ACCESS_FLAGS, 0},
    {QpKind::Target, IBV_QPS_INIT, IBV_QPS_RTR, kPath, 0}};

bool isAllowed(const Qp& qp, ibv_qp_state to, int mask) {
  if (!(mask & IBV_QP_STATE)) return false;
  mask &= ~IBV_QP_STATE;
  if (to == IBV_QPS_RESET) bug("going back to RESET is not modelled");
  if (to == IBV_QPS_ERR) return mask == 0 && qp.phase != IBV_QPS_RESET && qp.kind != QpKind::Target;
  return std::ranges::any_of(kTransitions, [&](const Transition& known) {
    return known.kind == qp.kind && known.from == qp.phase && known.to == to &&
           (mask & ~known.optional) == known.required;
  });
}

/// Those that the kernel refuses.
bool hasInvalidValue(const Qp& qp, const ibv_qp_attr& to, int mask) {
  return ((mask & IBV_QP_PORT) && (to.port_num < 1 || to.port_num > settings().ports)) ||
         ((mask & IBV_QP_PKEY_INDEX) && to.pkey_index >= kPkeyTableLength) ||
         ((mask & IBV_QP_AV) && to.ah_attr.port_num != qp.port) ||
         ((mask & IBV_QP_PATH_MTU) && (to.path_mtu < IBV_MTU_256 || to.path_mtu > IBV_MTU_4096)) ||
         ((mask & IBV_QP_MAX_QP_RD_ATOMIC) && to.max_rd_atomic > kMaxReadsAndAtomics) ||
         ((mask & IBV_QP_MAX_DEST_RD_ATOMIC) && to.max_dest_rd_atomic > kMaxReadsAndAtomics);
}

/// Those that would be cut to fit their field, or go wrong only once data flows.
void checkRanges(const Qp& qp, const ibv_qp_attr& to, int mask) {
  const auto atMost = [&](int attribute, const char* name, unsigned value, unsigned limit) {
    if ((mask & attribute) && value > limit) bug("QP %#x got %s %u, above %u", qp.number, name, value, limit);
  };
  atMost(IBV_QP_PATH_MTU, "path_mtu", to.path_mtu, activeMtu(qp.nicIndex));
  atMost(IBV_QP_ACCESS_FLAGS, "qp_access_flags", to.qp_access_flags, 15);
  atMost(IBV_QP_DEST_QPN, "dest_qp_num", to.dest_qp_num, 0xffffff);
  atMost(IBV_QP_RQ_PSN, "rq_psn", to.rq_psn, 0xffffff);
  atMost(IBV_QP_SQ_PSN, "sq_psn", to.sq_psn, 0xffffff);
  atMost(IBV_QP_MIN_RNR_TIMER, "min_rnr_timer", to.min_rnr_timer, 31);
  atMost(IBV_QP_TIMEOUT, "timeout", to.timeout, 31);
  atMost(IBV_QP_RETRY_CNT, "retry_cnt", to.retry_cnt, 7);
  atMost(IBV_QP_RNR_RETRY, "rnr_retry", to.rnr_retry, 7);
}

void applyAttributes(Qp& qp, const ibv_qp_attr& to, int mask) {
  if (mask & IBV_QP_PORT) {
    qp.port = to.port_num;
    qp.lid = lidOf(qp.nicIndex, qp.port);
  }
  if (mask & IBV_QP_ACCESS_FLAGS) qp.access = to.qp_access_flags;
  if (mask & IBV_QP_PKEY_INDEX) qp.pkey = settings().pkeys[to.pkey_index];
  if (mask & IBV_QP_TIMEOUT) qp.timeout = to.timeout;
  if (mask & IBV_QP_RETRY_CNT) qp.retries = to.retry_cnt;
  if (mask & IBV_QP_PATH_MTU) qp.mtu = to.path_mtu;
  if (mask & IBV_QP_DEST_QPN) qp.peer.qpn = to.dest_qp_num;
  if (mask & IBV_QP_RQ_PSN) qp.receivePsn = to.rq_psn;
  if (mask & IBV_QP_SQ_PSN) qp.sendPsn = to.sq_psn;
  if (mask & IBV_QP_MAX_QP_RD_ATOMIC) qp.maxReadsAndAtomics = to.max_rd_atomic;
  if (mask & IBV_QP_MAX_DEST_RD_ATOMIC) qp.maxPeerReadsAndAtomics = to.max_dest_rd_atomic;
}

void noteLatestHostQp(const ibv_qp_attr& to, int mask) {
  auto& latest = nic().counters.latestHostQp;
  if (mask & IBV_QP_PORT) latest.port = to.port_num;
  if (mask & IBV_QP_TIMEOUT) latest.timeout = to.timeout;
  if (mask & IBV_QP_RETRY_CNT) latest.retries = to.retry_cnt;
  if (mask & IBV_QP_PKEY_INDEX) latest.pkeyIndex = to.pkey_index;
  if (mask & IBV_QP_AV) {
    latest.serviceLevel = to.ah_attr.sl;
    latest.gidIndex = to.ah_attr.is_global ? to.ah_attr.grh.sgid_index : 0;
    latest.trafficClass = to.ah_attr.is_global ? to.ah_attr.grh.traffic_class : 0;
  }
}

int modifyQp(Qp& qp, const ibv_qp_attr& to, int mask) {
  Lock lock;
  if (!isAllowed(qp, to.qp_state, mask) || hasInvalidValue(qp, to, mask)) return EINVAL;
  checkRanges(qp, to, mask);
  if (mask & IBV_QP_AV) {
    mlx5_wqe_av vector{};
    if (const int error = makeAddressVector(qp.nicIndex, to.ah_attr, vector)) return error;
    if (qp.kind == QpKind::Reliable)
      qp.peer.lid = resolveAddressVector(qp.nicIndex, vector);  // Others have no one peer.
  }
  applyAttributes(qp, to, mask);
  if (qp.kind == QpKind::Reliable && !qp.direct) noteLatestHostQp(to, mask);
  if (qp.kind == QpKind::Target && to.qp_state == IBV_QPS_RTR) qp.qp_num = qp.number;
  if (to.qp_state == IBV_QPS_ERR) {
    enterErrorState(qp);
    lock.wakeEngine();
  }
  qp.state = qp.phase = to.qp_state;
  return 0;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): the parameter's name is that of rdma-core's header
NIC_MODEL_EXPORT int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  if (isInherited(qp->context)) return 0;
  const int error = modifyQp(*static_cast<Qp*>(qp), *attr, attr_mask);
  if (error) errno = error;
  return error;
}

}  // namespace nic_model
