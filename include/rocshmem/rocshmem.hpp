#pragma once

// rocSHMEM's names over a `weft::SymmetricHeap`, for kernels that CUDA or HIP compiles. Under any other compiler they
// are for CPU threads. A failure ends the job, with its reason.

#include <cstdio>
#include <rocshmem/host.hpp>
#include <weft/shmem_calls.hpp>

// Each file has its own copy of what follows, so that kernels need no relocatable device code.
#if WEFT_COMPILES_KERNELS
#define WEFT_ROCSHMEM_DEVICE [[maybe_unused]] static __device__ inline
#define WEFT_ROCSHMEM_BOTH [[maybe_unused]] static __host__ __device__ inline
#else
#define WEFT_ROCSHMEM_DEVICE [[maybe_unused]] static inline
#define WEFT_ROCSHMEM_BOTH WEFT_ROCSHMEM_DEVICE
#endif

namespace weft::detail::rocshmem {

#if WEFT_COMPILES_KERNELS
static __constant__ SymmetricHeapDeviceHandle heapOfModule;

static const Module kModule([](const SymmetricHeapDeviceHandle& heap) {
#if defined(__HIP__)
  hipError_t result = hipMemcpyToSymbol(HIP_SYMBOL(heapOfModule), &heap, sizeof heap);
  if (result == hipSuccess) result = hipStreamSynchronize(nullptr);
  return result == hipSuccess ? nullptr : hipGetErrorString(result);
#else
  cudaError_t result = cudaMemcpyToSymbol(heapOfModule, &heap, sizeof heap);
  if (result == cudaSuccess) result = cudaStreamSynchronize(nullptr);
  return result == cudaSuccess ? nullptr : cudaGetErrorString(result);
#endif
});
#endif

/// Makes one call of the heap. On a GPU, a thread of the host ends the job after a fault.
struct Use {
  const char* function;

#if !WEFT_ON_GPU
  ~Use() { heapOnHost(function); }
#endif
};

WEFT_ROCSHMEM_BOTH const SymmetricHeapDeviceHandle& heapFor([[maybe_unused]] const Use& use) {
#if WEFT_ON_GPU
  if (heapOfModule.core_ == nullptr) {
    if (threadInBlock() == 0)
      printf("weft: a kernel called rocSHMEM before rocshmem_init, or after rocshmem_finalize\n");
    trap();
  }
  return heapOfModule;
#else
  return heapOfCpu(use.function);
#endif
}

WEFT_ROCSHMEM_BOTH const SymmetricHeapDeviceHandle& factsFor([[maybe_unused]] const char* function) {
#if WEFT_ON_GPU
  return heapFor({function});
#else
  return heapOnHost(function);
#endif
}

WEFT_DEVICE_INLINE int rank(int pe) { return pe; }

}  // namespace weft::detail::rocshmem

// NOLINTBEGIN(readability-identifier-naming, bugprone-macro-parentheses): rocSHMEM's names
namespace rocshmem {

using rocshmem_ctx_t = weft::HeapContext;
inline constexpr rocshmem_ctx_t ROCSHMEM_CTX_DEFAULT{};

// The options of a context are only hints.
enum {
  ROCSHMEM_CTX_ZERO = 0,
  ROCSHMEM_CTX_NOSTORE = 1,
  ROCSHMEM_CTX_SERIALIZED = 2,
  ROCSHMEM_CTX_WG_PRIVATE = 4,
  ROCSHMEM_CTX_SHARED = 8
};
enum rocshmem_cmps {
  ROCSHMEM_CMP_EQ,
  ROCSHMEM_CMP_NE,
  ROCSHMEM_CMP_GT,
  ROCSHMEM_CMP_GE,
  ROCSHMEM_CMP_LT,
  ROCSHMEM_CMP_LE
};
enum ROCSHMEM_SIGNAL_OPS { ROCSHMEM_SIGNAL_SET, ROCSHMEM_SIGNAL_ADD };
enum ROCSHMEM_STATUS { ROCSHMEM_SUCCESS, ROCSHMEM_ERROR };

WEFT_ROCSHMEM_BOTH int rocshmem_my_pe() { return weft::detail::rocshmem::factsFor(__func__).rank(); }
WEFT_ROCSHMEM_BOTH int rocshmem_n_pes() { return weft::detail::rocshmem::factsFor(__func__).size(); }
WEFT_ROCSHMEM_DEVICE int rocshmem_ctx_my_pe(rocshmem_ctx_t /*ctx*/) { return rocshmem_my_pe(); }
WEFT_ROCSHMEM_DEVICE int rocshmem_ctx_n_pes(rocshmem_ctx_t /*ctx*/) { return rocshmem_n_pes(); }

/// On the host it does not wait for kernels.
WEFT_ROCSHMEM_BOTH void rocshmem_barrier_all() {
#if WEFT_ON_GPU
  weft::detail::rocshmem::heapFor({__func__}).barrier();
#else
  weft::detail::rocshmem::barrierOnHost(__func__);
#endif
}

/// All threads of a block call these, and each gets the context. Blocks share one where there are too few.
WEFT_ROCSHMEM_DEVICE int rocshmem_wg_ctx_create(int64_t /*options*/, rocshmem_ctx_t* ctx) {
#if WEFT_ON_GPU
  ctx->index = 1 + blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
#else
  ctx->index = 1;
#endif
  weft::detail::ThreadGroup<weft::Callers::Block>::join();
  return ROCSHMEM_SUCCESS;
}
WEFT_ROCSHMEM_DEVICE int rocshmem_wg_ctx_create(rocshmem_ctx_t* ctx) { return rocshmem_wg_ctx_create(0, ctx); }
WEFT_ROCSHMEM_DEVICE void rocshmem_wg_ctx_destroy(rocshmem_ctx_t* ctx) {
  weft::detail::rocshmem::heapFor({__func__}).quiet<weft::Callers::Block>(*ctx);
}
WEFT_ROCSHMEM_DEVICE void rocshmem_wg_init() {}
WEFT_ROCSHMEM_DEVICE void rocshmem_wg_finalize() {}

#define WEFT_ROCSHMEM_DEFINE(RESULT, FUNCTION, PARAMETERS, CALLERS, CONTEXT, ...) \
  WEFT_ROCSHMEM_DEVICE RESULT FUNCTION PARAMETERS {                               \
    using namespace weft::detail::shmem;                                          \
    using namespace weft::detail::rocshmem;                                       \
    [[maybe_unused]] constexpr Callers kCallers = Callers::CALLERS;               \
    [[maybe_unused]] const weft::HeapContext context = CONTEXT;                   \
    return static_cast<RESULT>(heapFor({__func__}).__VA_ARGS__);                  \
  }
#define WEFT_ROCSHMEM_FOR(CALLERS, RESULT, NAME, PARAMETERS, ...)                                                     \
  WEFT_ROCSHMEM_DEFINE(RESULT, rocshmem_##NAME, PARAMETERS, CALLERS, {}, __VA_ARGS__)                                 \
  WEFT_ROCSHMEM_DEFINE(RESULT, rocshmem_ctx_##NAME, (rocshmem_ctx_t ctx, WEFT_SHMEM_UNPACK PARAMETERS), CALLERS, ctx, \
                       __VA_ARGS__)
#define WEFT_ROCSHMEM_FOR_THREADS(...) WEFT_ROCSHMEM_FOR(Thread, __VA_ARGS__)
#define WEFT_ROCSHMEM_FOR_ALL(RESULT, NAME, ...)            \
  WEFT_ROCSHMEM_FOR(Thread, RESULT, NAME, __VA_ARGS__)      \
  WEFT_ROCSHMEM_FOR(Warp, RESULT, NAME##_wave, __VA_ARGS__) \
  WEFT_ROCSHMEM_FOR(Block, RESULT, NAME##_wg, __VA_ARGS__)
// The same for those that have no parameters.
#define WEFT_ROCSHMEM_BARE(CALLERS, NAME, METHOD)                                         \
  WEFT_ROCSHMEM_DEFINE(void, rocshmem_##NAME, (), CALLERS, {}, METHOD<kCallers>(context)) \
  WEFT_ROCSHMEM_DEFINE(void, rocshmem_ctx_##NAME, (rocshmem_ctx_t ctx), CALLERS, ctx, METHOD<kCallers>(context))

WEFT_SHMEM_TRANSFERS(WEFT_ROCSHMEM_FOR_ALL, WEFT_SHMEM_GPU_TYPES)
WEFT_SHMEM_SIGNAL_WAITS(WEFT_ROCSHMEM_FOR_ALL)
WEFT_SHMEM_VALUES(WEFT_ROCSHMEM_FOR_THREADS, WEFT_SHMEM_GPU_TYPES)
WEFT_SHMEM_WAIT_TYPES(WEFT_SHMEM_TYPED_WAITS, WEFT_ROCSHMEM_FOR_THREADS)
WEFT_ROCSHMEM_FOR_THREADS(void*, ptr, (const void* dest, int pe), pointerTo(const_cast<void*>(dest), pe))

WEFT_ROCSHMEM_BARE(Thread, fence, fence)
WEFT_ROCSHMEM_FOR_THREADS(void, fence, (int /*pe*/), fence(context))
WEFT_ROCSHMEM_BARE(Thread, quiet, quiet)
WEFT_ROCSHMEM_BARE(Thread, sync_all, sync)
WEFT_ROCSHMEM_BARE(Warp, sync_all_wave, sync)
WEFT_ROCSHMEM_BARE(Block, sync_all_wg, sync)
WEFT_ROCSHMEM_BARE(Block, wg_sync_all, sync)
WEFT_ROCSHMEM_DEFINE(void, rocshmem_ctx_barrier_all, (rocshmem_ctx_t ctx), Thread, ctx, barrier(context))
WEFT_ROCSHMEM_BARE(Warp, barrier_all_wave, barrier)
WEFT_ROCSHMEM_BARE(Block, barrier_all_wg, barrier)
WEFT_ROCSHMEM_BARE(Block, wg_barrier_all, barrier)

}  // namespace rocshmem
// NOLINTEND(readability-identifier-naming, bugprone-macro-parentheses)
