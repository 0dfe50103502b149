// Creating and destroying completion queues, and their event channels.
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <bit>

#include "nic.hpp"

namespace nic_model {
namespace {

std::unique_ptr<Cq> makeCq(ibv_context* context, int64_t entries, void* cqContext, ibv_comp_channel* channel,
                           int64_t vector) {
  if (entries < 1 || entries > kMaxCqEntries || vector < 0 || vector >= context->num_comp_vectors ||
      (channel && channel->context != context))
    return failWith(EINVAL);
  auto cq = std::make_unique<Cq>();
  cq->context = context;
  cq->channel = channel;
  cq->cq_context = cqContext;
  cq->askedSize = entries;
  cq->cqe = std::bit_ceil(cq->askedSize + 1) - 1;
  return cq;
}

size_t directBytesOf(const Cq& cq) { return cq.direct ? cq.slots() * sizeof(mlx5_cqe64) : 0; }

Cq* enrolCq(std::unique_ptr<Cq> cq) {
  const Lock lock;
  if (cq->channel) static_cast<Channel*>(cq->channel)->cqs.push_back(cq.get());
  if (cq->parent) ++cq->parent->users;
  ++contextOf(cq->context).users;
  ++nic().counters.liveCqs;
  nic().counters.directCompletionQueueBytes += directBytesOf(*cq);
  return cq.release();
}

int allocateDirectCq(Cq& cq) {
  const size_t bytes = directBytesOf(cq);
  if (const int error = cq.buffer.allocate(cq.parent, roundUp(bytes, kPageBytes), kPageBytes, MLX5DV_RES_TYPE_CQ))
    return error;
  if (const int error = cq.record.allocate(cq.parent, 8, 8, MLX5DV_RES_TYPE_DBR)) return error;
  if (cq.buffer.memory().gpu || cq.record.memory().gpu)
    bug("a CQ or its doorbell record is in GPU memory, but the provider writes to both from the CPU");
  std::memset(cq.record.memory().at, 0, 8);
  auto* entries = reinterpret_cast<mlx5_cqe64*>(cq.buffer.memory().at);
  for (uint32_t i = 0; i < cq.slots(); ++i) entries[i].op_own = MLX5_CQE_INVALID << 4;
  if (settings().junk) {
    const Lock lock;
    std::generate_n(cq.buffer.memory().at, bytes, [] { return static_cast<std::byte>(nic().random()); });
  }
  return 0;
}

bool takeEvent(const ibv_comp_channel& channel) {
  char event = 0;
  return read(channel.fd, &event, 1) == 1;
}

void leaveChannel(Cq& cq) {
  Channel& channel = *static_cast<Channel*>(cq.channel);
  std::erase(channel.cqs, &cq);
  // The kernel takes back the events that nobody has read.
  pollfd ready{channel.fd, POLLIN, 0};
  for (; cq.unreadEvents > 0 && poll(&ready, 1, 0) > 0; --cq.unreadEvents) takeEvent(channel);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the parameters' names are those of rdma-core's headers
NIC_MODEL_EXPORT ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel,
                                       int comp_vector) {
  std::unique_ptr<Cq> cq = makeCq(context, cqe, cq_context, channel, comp_vector);
  if (!cq) return nullptr;
  cq->ring = std::make_unique_for_overwrite<Completion[]>(cq->slots());
  return enrolCq(std::move(cq));
}

NIC_MODEL_EXPORT ibv_cq_ex* mlx5dv_create_cq(ibv_context* context, ibv_cq_init_attr_ex* cq_attr,
                                             mlx5dv_cq_init_attr* mlx5_cq_attr) {
  if (!settings().mlx5) return failWith(EOPNOTSUPP);
  const uint32_t flags = cq_attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? cq_attr->flags : 0;
  if ((cq_attr->comp_mask & ~(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD)) ||
      (flags & ~(IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN)))
    return failWith(EINVAL);
  if (mlx5_cq_attr && mlx5_cq_attr->comp_mask != 0 &&
      (mlx5_cq_attr->comp_mask != MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE || mlx5_cq_attr->cqe_size != sizeof(mlx5_cqe64)))
    bug("only plain CQEs of 64 bytes are modelled");
  std::unique_ptr<Cq> cq = makeCq(context, cq_attr->cqe, cq_attr->cq_context, cq_attr->channel, cq_attr->comp_vector);
  if (!cq) return nullptr;
  cq->direct = true;
  cq->ignoresOverrun = flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
  if (cq_attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) {
    cq->parent = static_cast<Domain*>(cq_attr->parent_domain);
    if (!cq->parent || cq->parent->protection == cq->parent) return failWith(EINVAL);
  }
  if (const int error = allocateDirectCq(*cq)) {
    cq.reset();  // Before errno is set, because it calls the program.
    return failWith(error);
  }
  return reinterpret_cast<ibv_cq_ex*>(static_cast<ibv_cq*>(enrolCq(std::move(cq))));
}

NIC_MODEL_EXPORT int ibv_destroy_cq(ibv_cq* cq) {
  if (isInherited(cq->context)) return 0;
  auto* queue = static_cast<Cq*>(cq);
  {
    const Lock lock;
    if (queue->users > 0) return EBUSY;
    if (queue->unacknowledgedEvents > 0) bug("a CQ was destroyed with unacknowledged events, which would hang");
    if (queue->channel) leaveChannel(*queue);
    if (queue->parent) --queue->parent->users;
    --contextOf(cq->context).users;
    --nic().counters.liveCqs;
    nic().counters.directCompletionQueueBytes -= directBytesOf(*queue);
  }
  delete queue;
  return 0;
}

NIC_MODEL_EXPORT ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return nullptr;
  const Lock lock;
  ++contextOf(context).users;
  return new Channel{{context, ends[0], 0}, ends[1], {}};
}

NIC_MODEL_EXPORT int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  if (isInherited(channel->context)) return 0;
  const Lock lock;
  if (!static_cast<Channel*>(channel)->cqs.empty()) return EBUSY;
  --contextOf(channel->context).users;
  close(channel->fd);
  close(static_cast<Channel*>(channel)->writeEnd);
  delete static_cast<Channel*>(channel);
  return 0;
}

NIC_MODEL_EXPORT int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  while (takeEvent(*channel)) {
    const Lock lock;
    for (Cq* queue : static_cast<Channel*>(channel)->cqs) {
      if (queue->unreadEvents == 0) continue;
      --queue->unreadEvents;
      ++queue->unacknowledgedEvents;
      *cq = queue;
      *cq_context = queue->cq_context;
      return 0;
    }
  }
  return -1;
}

NIC_MODEL_EXPORT void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) {
  if (isInherited(cq->context)) return;
  const Lock lock;
  unsigned& unacknowledged = static_cast<Cq*>(cq)->unacknowledgedEvents;
  if (nevents > unacknowledged) bug("%u events were acknowledged, but only %u were taken", nevents, unacknowledged);
  unacknowledged -= nevents;
}
// NOLINTEND(readability-identifier-naming)

}  // namespace nic_model
