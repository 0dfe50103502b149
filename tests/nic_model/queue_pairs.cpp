// Creating and destroying queue pairs, and showing a direct one's memory to the program.
#include <bit>

#include "completions.hpp"
#include "nic.hpp"

namespace nic_model {
namespace {

constexpr size_t kLargestEntry = 1024;
constexpr uint64_t kAtomicOperations = IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
constexpr uint64_t kWindowOperations = IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV;
constexpr uint64_t kRdmaOperations =
    IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ;

/// The bytes ahead of the data in the longest kind of entry. Unless told otherwise the provider allows for every kind.
size_t entryOverhead(const Qp& qp, const ibv_qp_init_attr_ex& asked) {
  const uint64_t operations = asked.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS ? asked.send_ops_flags : ~0ULL;
  const size_t fixed = sizeof(mlx5_wqe_ctrl_seg) + (qp.kind == QpKind::Initiator ? sizeof(mlx5_wqe_av) : 0);
  if (operations & kWindowOperations)
    return fixed + sizeof(mlx5_wqe_umr_ctrl_seg) + sizeof(mlx5_wqe_mkey_context_seg) + kBlockBytes;
  if (operations & kAtomicOperations) return fixed + sizeof(mlx5_wqe_raddr_seg) + sizeof(mlx5_wqe_atomic_seg);
  return fixed + (operations & kRdmaOperations ? sizeof(mlx5_wqe_raddr_seg) : 0);
}

bool sizeSendQueue(Qp& qp, const ibv_qp_init_attr_ex& asked) {
  const ibv_qp_cap& cap = asked.cap;
  qp.granted.max_send_sge = cap.max_send_sge;
  if (cap.max_send_wr == 0) return true;
  const size_t overhead = entryOverhead(qp, asked);
  const size_t inlineBytes = cap.max_inline_data ? sizeof(mlx5_wqe_inl_data_seg) + cap.max_inline_data : 0;
  const size_t pointerBytes = cap.max_send_sge * sizeof(mlx5_wqe_data_seg);
  const size_t entryBytes = roundUp(overhead + std::max(inlineBytes, pointerBytes), kBlockBytes);
  if (entryBytes > kLargestEntry || cap.max_inline_data > settings().maxInline) return false;
  const size_t queueBytes = std::bit_ceil(cap.max_send_wr * entryBytes);
  if (queueBytes > kMaxQueueBlocks * kBlockBytes) return false;
  qp.sendBlocks = queueBytes / kBlockBytes;
  qp.granted.max_send_wr = queueBytes / entryBytes;
  const size_t room = std::max(entryBytes - overhead, sizeof(mlx5_wqe_inl_data_seg)) - sizeof(mlx5_wqe_inl_data_seg);
  qp.granted.max_inline_data = std::min<size_t>(room, settings().maxInline);
  return true;
}

bool sizeReceiveQueue(Qp& qp, const ibv_qp_cap& cap) {
  if (cap.max_recv_wr == 0 || qp.srq) return true;
  if (cap.max_recv_wr > kMaxQueueBlocks || cap.max_recv_sge > kMaxSges) return false;
  qp.granted.max_recv_sge = std::bit_ceil(cap.max_recv_sge);
  qp.receiveStride = qp.granted.max_recv_sge * sizeof(mlx5_wqe_data_seg);
  qp.granted.max_recv_wr = qp.receiveSlots = std::max(std::bit_ceil(cap.max_recv_wr), kBlockBytes / qp.receiveStride);
  return true;
}

/// The receive queue and then the send queue share one buffer.
int allocateQueues(Qp& qp) {
  auto* domain = static_cast<Domain*>(qp.pd);
  const size_t receiveBytes = qp.receiveSlots * qp.receiveStride, sendBytes = qp.sendBlocks * kBlockBytes;
  if (domain->protection != domain) {
    // The NIC places a buffer within its page in 64ths, and may take the whole buffer for one page.
    const size_t page = std::bit_ceil(roundUp(receiveBytes + sendBytes, kPageBytes));
    const size_t alignment = std::max<size_t>({kBlockBytes, qp.receiveStride, page / 64});
    const size_t bytes = roundUp(receiveBytes + sendBytes, alignment);
    if (const int error = qp.buffer.allocate(domain, bytes, alignment, MLX5DV_RES_TYPE_QP)) return error;
    if (const int error = qp.record.allocate(domain, 8, 8, MLX5DV_RES_TYPE_DBR)) return error;
  }
  qp.requestSlots = std::bit_ceil(qp.direct ? qp.sendBlocks : qp.granted.max_send_wr);
  qp.requests = std::make_unique_for_overwrite<Request[]>(qp.requestSlots);
  qp.receiveIds = std::make_unique_for_overwrite<uint64_t[]>(qp.receiveSlots);
  if (qp.direct) {
    qp.direct->entries = qp.buffer.memory() + receiveBytes;
    qp.direct->copy = std::make_unique_for_overwrite<std::byte[]>(sendBytes + kBlockBytes);
    qp.direct->shapes = std::make_unique_for_overwrite<uint16_t[]>(1 << 16);
  } else {
    qp.inlineData = std::make_unique_for_overwrite<std::byte[]>(qp.requestSlots * qp.granted.max_inline_data);
  }
  return 0;
}

/// Applies what only mlx5dv_create_qp can ask for.
int applyDirectAttributes(Qp& qp, const ibv_qp_init_attr_ex& asked, const mlx5dv_qp_init_attr& extra) {
  const uint32_t flags = extra.comp_mask & MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS ? extra.create_flags : 0;
  if ((extra.comp_mask & ~(MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS | MLX5DV_QP_INIT_ATTR_MASK_DC)) ||
      (flags & ~MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE))
    bug("the mlx5 attributes %#lx with the flags %#x are not modelled", extra.comp_mask, flags);
  if (flags) qp.scattersToCqe = false;
  if (extra.comp_mask & MLX5DV_QP_INIT_ATTR_MASK_DC) {
    if (!settings().dc) return EOPNOTSUPP;
    if (extra.dc_init_attr.dc_type == MLX5DV_DCTYPE_DCT) {
      qp.kind = QpKind::Target;
      qp.dcKey = extra.dc_init_attr.dct_access_key;
      return qp.srq && asked.comp_mask == IBV_QP_INIT_ATTR_PD ? 0 : EINVAL;
    }
    if (extra.dc_init_attr.dc_type != MLX5DV_DCTYPE_DCI || asked.cap.max_recv_wr || asked.cap.max_recv_sge)
      return EINVAL;
    qp.kind = QpKind::Initiator;
  }
  ibv_td* threadDomain = static_cast<Domain*>(qp.pd)->asParent.td;
  if (!threadDomain) {
    if (qp.kind == QpKind::Initiator) bug("a DCI without a thread domain is not modelled");
    return 0;
  }
  if (qp.scattersToCqe || (qp.kind == QpKind::Reliable && !flags)) bug("a direct queue has scatter-to-CQE left on");
  qp.direct = std::make_unique<DirectQueue>();
  qp.direct->threadDomain = static_cast<ThreadDomain*>(threadDomain);
  return 0;
}

int buildQp(Qp& qp, const ibv_qp_init_attr_ex& asked, const mlx5dv_qp_init_attr* extra) {
  if (!(asked.comp_mask & IBV_QP_INIT_ATTR_PD) || !asked.pd || !asked.send_cq || !asked.recv_cq) return EINVAL;
  if (asked.comp_mask & ~(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS))
    bug("the queue pair attributes %#x are not modelled", asked.comp_mask);
  if (asked.pd->context != qp.context || asked.send_cq->context != qp.context || asked.recv_cq->context != qp.context ||
      (asked.srq && asked.srq->context != qp.context))
    bug("a queue pair was made from the objects of another context");
  if ((asked.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) && (asked.send_ops_flags & kAtomicOperations) &&
      !settings().atomics)
    return EOPNOTSUPP;
  qp.qp_context = asked.qp_context;
  qp.pd = asked.pd;
  qp.send_cq = asked.send_cq;
  qp.recv_cq = asked.recv_cq;
  qp.srq = asked.srq;
  qp.qp_type = asked.qp_type;
  qp.protection = static_cast<Domain*>(asked.pd)->protection;
  qp.nicIndex = contextOf(qp.context).nicIndex;
  qp.signalsAll = qp.scattersToCqe = asked.sq_sig_all;
  if (extra)
    if (const int error = applyDirectAttributes(qp, asked, *extra)) return error;
  if (asked.qp_type != (qp.kind == QpKind::Reliable ? IBV_QPT_RC : IBV_QPT_DRIVER)) return EINVAL;
  if (qp.kind == QpKind::Target) return 0;
  if (qp.direct ? !qp.sendCq().direct : qp.sendCq().direct || qp.receiveCq().direct)
    bug("a direct queue pair needs a CQ from mlx5dv_create_cq, and any other one from ibv_create_cq");
  if (!sizeSendQueue(qp, asked) || !sizeReceiveQueue(qp, asked.cap)) return EINVAL;
  return allocateQueues(qp);
}

/// Adds 1 or -1 to everything that counts queue pairs.
void countQp(Qp& qp, int change) {
  NicModelCounters& counters = nic().counters;
  static_cast<Domain*>(qp.pd)->users += change;
  qp.sendCq().users += change;
  qp.receiveCq().users += change;
  if (qp.srq) static_cast<SharedReceiveQueue*>(qp.srq)->users += change;
  if (qp.kind == QpKind::Reliable) counters.liveQps += change;
  if (qp.kind == QpKind::Initiator) counters.liveDcis += change;
  if (qp.kind == QpKind::Target) counters.liveDcts += change;
  if (!qp.direct) return;
  if (std::exchange(qp.direct->threadDomain->hasQp, change > 0) && change > 0)
    bug("two queue pairs share a thread domain, and so a doorbell");
  counters.directSendQueueBytes += int64_t{change} * qp.sendBlocks * kBlockBytes;
  if (qp.direct->entries.gpu) counters.sendQueuesInGpuMemory += change;
}

int enrolQp(Qp& qp, const ibv_qp_cap& asked) {
  Lock lock;
  Nic& model = nic();
  const uint32_t serials = model.qpsBySerial.size();
  if (model.qps.size() + 2 >= serials) return ENOMEM;
  do {
    qp.id = ++model.lastQpId;
  } while (qp.id % serials < 2 || model.slotOf(qp.id));  // Queue pairs 0 and 1 are for management.
  qp.number = qpNumber(qp.id % serials);
  if (qp.kind != QpKind::Target) qp.qp_num = qp.number;
  model.slotOf(qp.number) = &qp;
  model.qps.push_back(&qp);
  countQp(qp, 1);
  if (qp.direct) {
    qp.direct->lastDoorbell = __atomic_load_n(qp.direct->threadDomain->doorbell(), __ATOMIC_RELAXED);
  } else if (qp.kind == QpKind::Reliable) {
    auto& latest = model.counters.latestHostQp;
    latest.maxSendWr = asked.max_send_wr;
    latest.maxRecvWr = asked.max_recv_wr;
    latest.maxSendSge = asked.max_send_sge;
    latest.maxRecvSge = asked.max_recv_sge;
    latest.maxInlineData = asked.max_inline_data;
    latest.cqSize = qp.sendCq().askedSize;
  }
  model.startEngine();
  lock.wakeEngine();
  return 0;
}

ibv_qp* createQp(ibv_context* context, ibv_qp_init_attr_ex& asked, const mlx5dv_qp_init_attr* extra) {
  auto qp = std::make_unique<Qp>();
  qp->context = context;
  int error = buildQp(*qp, asked, extra);
  if (!error) error = enrolQp(*qp, asked.cap);
  if (error) {
    qp.reset();  // Before errno is set, because it calls the program.
    return failWith(error);
  }
  asked.cap = qp->granted;
  return qp.release();
}

void describeQp(const Qp& qp, mlx5dv_qp& out) {
  if (!qp.direct) bug("mlx5dv_init_obj needs a queue pair from mlx5dv_create_qp that has a thread domain");
  if (out.comp_mask) bug("mlx5dv_qp's comp_mask is an input too, and %#lx is not modelled", out.comp_mask);
  out.dbrec = reinterpret_cast<__be32*>(qp.record.memory().at);
  out.sq = {qp.direct->entries.at, qp.sendBlocks, kBlockBytes};
  out.rq = {qp.buffer.memory().at, qp.receiveSlots, std::max(qp.receiveStride, 1U)};
  out.bf = {qp.direct->threadDomain->doorbell(), 256};
}

void describeCq(const Cq& cq, mlx5dv_cq& out) {
  if (!cq.direct) bug("mlx5dv_init_obj needs a CQ from mlx5dv_create_cq");
  out = {};
  out.buf = cq.buffer.memory().at;
  out.dbrec = reinterpret_cast<__be32*>(cq.record.memory().at);
  out.cqe_cnt = cq.slots();
  out.cqe_size = sizeof(mlx5_cqe64);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the parameters' names are those of rdma-core's headers
NIC_MODEL_EXPORT ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  ibv_qp_init_attr_ex asked{};  // NOLINT(bugprone-invalid-enum-default-initialization)
  std::memcpy(&asked, qp_init_attr, offsetof(ibv_qp_init_attr_ex, comp_mask));  // The one starts with the other.
  asked.comp_mask = IBV_QP_INIT_ATTR_PD;
  asked.pd = pd;
  ibv_qp* qp = createQp(pd->context, asked, nullptr);
  qp_init_attr->cap = asked.cap;
  return qp;
}

NIC_MODEL_EXPORT ibv_qp* mlx5dv_create_qp(ibv_context* context, ibv_qp_init_attr_ex* qp_attr,
                                          mlx5dv_qp_init_attr* mlx5_qp_attr) {
  if (!settings().mlx5) return failWith(EOPNOTSUPP);
  const mlx5dv_qp_init_attr none{};  // NOLINT(bugprone-invalid-enum-default-initialization)
  return createQp(context, *qp_attr, mlx5_qp_attr ? mlx5_qp_attr : &none);
}

NIC_MODEL_EXPORT int ibv_destroy_qp(ibv_qp* qp) {
  if (isInherited(qp->context)) return 0;
  const std::unique_ptr<Qp> pair(static_cast<Qp*>(qp));  // Outlives the lock, because freeing calls the program.
  Lock lock;
  Nic& model = nic();
  model.responder.settle();
  lock.wakeEngine();
  purgeCompletions(pair->sendCq(), *pair);
  purgeCompletions(pair->receiveCq(), *pair);
  model.slotOf(pair->number) = nullptr;
  std::erase(model.qps, pair.get());
  countQp(*pair, -1);
  return 0;
}

NIC_MODEL_EXPORT int mlx5dv_init_obj(mlx5dv_obj* obj, uint64_t obj_type) {
  if (!settings().mlx5) return EOPNOTSUPP;
  if (obj_type & ~(MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ | MLX5DV_OBJ_AH)) bug("object type %#lx is not modelled", obj_type);
  if (obj_type & MLX5DV_OBJ_QP) describeQp(*static_cast<Qp*>(obj->qp.in), *obj->qp.out);
  if (obj_type & MLX5DV_OBJ_CQ) describeCq(*static_cast<Cq*>(obj->cq.in), *obj->cq.out);
  if (obj_type & MLX5DV_OBJ_AH) *obj->ah.out = {&static_cast<AddressHandle*>(obj->ah.in)->vector, 0};
  return 0;
}
// NOLINTEND(readability-identifier-naming)

}  // namespace nic_model
