// Domains, their allocators, and the simple objects that live in one.
#include "domains.hpp"

#include <sys/mman.h>

#include <bit>

#include "nic.hpp"

namespace nic_model {

int QueueBuffer::allocate(Domain* domain, size_t bytes, size_t alignment, uint64_t resourceType) {
  if (domain && domain->asParent.alloc) {
    void* given = domain->asParent.alloc(domain, domain->asParent.pd_context, bytes, alignment, resourceType);
    if (given != IBV_ALLOCATOR_USE_DEFAULT) {  // NOLINT(performance-no-int-to-ptr)
      if (!given && bytes > 0) return ENOMEM;
      if (reinterpret_cast<uintptr_t>(given) % alignment != 0)
        bug("an allocator returned %p, which is not aligned to %zu", given, alignment);
      const Residence residence = residenceOf(given);
      memory_ = {static_cast<std::byte*>(given), residence.gpu};
      allocator_ = domain;
      resourceType_ = resourceType;
      return residence.managed || (residence.gpu && !settings().peerMemory) ? EFAULT : 0;
    }
  }
  const size_t wholePages = roundUp(std::max<size_t>(bytes, 1), kPageBytes);
  memory_.at = static_cast<std::byte*>(std::aligned_alloc(kPageBytes, wholePages));
  if (!memory_.at) return ENOMEM;
  std::memset(memory_.at, 0, wholePages);
  return 0;
}

QueueBuffer::~QueueBuffer() {
  if (allocator_) {
    allocator_->asParent.free(allocator_, allocator_->asParent.pd_context, memory_.at, resourceType_);
  } else {
    std::free(memory_.at);
  }
}

ibv_td* allocateThreadDomain(ibv_context* context, ibv_td_init_attr* attributes) {
  if (attributes->comp_mask) return failWith(EINVAL);
  void* page = mmap(nullptr, kPageBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (page == MAP_FAILED) return nullptr;
  const Lock lock;
  ++contextOf(context).users;
  return new ThreadDomain{{context}, static_cast<std::byte*>(page), 0, false};
}

int freeThreadDomain(ibv_td* handle) {
  if (isInherited(handle->context)) return 0;
  const Lock lock;
  auto* domain = static_cast<ThreadDomain*>(handle);
  if (domain->users > 0) return EBUSY;
  --contextOf(handle->context).users;
  munmap(domain->page, kPageBytes);
  delete domain;
  return 0;
}

ibv_pd* allocateParentDomain(ibv_context* context, ibv_parent_domain_init_attr* attributes) {
  constexpr uint32_t kKnown = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
  if (!attributes->pd || (attributes->comp_mask & ~kKnown)) return failWith(EINVAL);
  if (attributes->pd->context != context || (attributes->td && attributes->td->context != context))
    bug("a parent domain was made from the domains of another context");
  ibv_parent_domain_init_attr given{attributes->pd, attributes->td, attributes->comp_mask, nullptr, nullptr, nullptr};
  if (given.comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS) {
    if (!attributes->alloc || !attributes->free) bug("a parent domain lacks one of its two allocator functions");
    given.alloc = attributes->alloc;
    given.free = attributes->free;
  }
  if (given.comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT) given.pd_context = attributes->pd_context;
  const Lock lock;
  Domain* protection = static_cast<Domain*>(given.pd)->protection;
  ++protection->users;
  if (given.td) ++static_cast<ThreadDomain*>(given.td)->users;
  ++contextOf(context).users;
  return new Domain{{context, 0}, protection, given, 0};
}

NIC_MODEL_EXPORT ibv_pd* ibv_alloc_pd(ibv_context* context) {
  const Lock lock;
  ++contextOf(context).users;
  auto* domain = new Domain{{context, 0}, nullptr, {}, 0};
  domain->protection = domain;
  return domain;
}

NIC_MODEL_EXPORT int ibv_dealloc_pd(ibv_pd* pd) {
  if (isInherited(pd->context)) return 0;
  const Lock lock;
  auto* domain = static_cast<Domain*>(pd);
  if (domain->users > 0) return EBUSY;
  if (domain->protection != domain) --domain->protection->users;
  if (domain->asParent.td) --static_cast<ThreadDomain*>(domain->asParent.td)->users;
  --contextOf(pd->context).users;
  delete domain;
  return 0;
}

NIC_MODEL_EXPORT ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  mlx5_wqe_av vector{};
  const unsigned nicIndex = contextOf(pd->context).nicIndex;
  if (const int error = makeAddressVector(nicIndex, *attr, vector)) return failWith(error);
  resolveAddressVector(nicIndex, vector);
  const Lock lock;
  ++static_cast<Domain*>(pd)->users;
  return new AddressHandle{{pd->context, pd, 0}, vector};
}

NIC_MODEL_EXPORT int ibv_destroy_ah(ibv_ah* ah) {
  if (isInherited(ah->context)) return 0;
  const Lock lock;
  --static_cast<Domain*>(ah->pd)->users;
  delete static_cast<AddressHandle*>(ah);
  return 0;
}

// A dynamic target needs one, but nothing is ever received through it.
// NOLINTNEXTLINE(readability-identifier-naming): the parameter's name is that of rdma-core's header
NIC_MODEL_EXPORT ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
  const ibv_srq_attr& asked = srq_init_attr->attr;
  if (asked.max_wr == 0 || asked.max_wr >= kMaxQueueBlocks || asked.max_sge > kMaxSges) return failWith(EINVAL);
  auto* domain = static_cast<Domain*>(pd);
  auto queue = std::make_unique<SharedReceiveQueue>();
  queue->context = pd->context;
  queue->srq_context = srq_init_attr->srq_context;
  queue->pd = pd;
  const size_t bytes = std::bit_ceil(asked.max_wr + 1) * std::bit_ceil(std::max(32U, 16 + 16 * asked.max_sge));
  int error = queue->buffer.allocate(domain, roundUp(bytes, kPageBytes), kPageBytes, MLX5DV_RES_TYPE_SRQ);
  if (!error) error = queue->record.allocate(domain, 8, 8, MLX5DV_RES_TYPE_DBR);
  if (error) {
    queue.reset();  // Before errno is set, because it calls the program.
    return failWith(error);
  }
  if (queue->buffer.memory().gpu) bug("an SRQ is in GPU memory, but the provider writes to it from the CPU");
  const Lock lock;
  ++domain->users;
  return queue.release();
}

NIC_MODEL_EXPORT int ibv_destroy_srq(ibv_srq* srq) {
  if (isInherited(srq->context)) return 0;
  auto* queue = static_cast<SharedReceiveQueue*>(srq);
  {
    const Lock lock;
    if (queue->users > 0) return EBUSY;
    --static_cast<Domain*>(srq->pd)->users;
  }
  delete queue;
  return 0;
}

}  // namespace nic_model
