#pragma once

// rocSHMEM's names over a `weft::SymmetricHeap`, for kernels that CUDA or HIP compiles, and for their host. Under any
// other compiler the kernels' calls are for CPU threads. A failure ends the job, with its reason.

#include <cstdio>
#include <rocshmem/host_heap.hpp>
#include <rocshmem/launch_bounds.hpp>

#if WEFT_FOR_AMD && __has_include(<hip/hip_runtime.h>)
#include <hip/hip_runtime.h>
#endif

namespace weft::detail::rocshmem {

#if WEFT_COMPILES_KERNELS
static __constant__ JobView jobOfModule;

static const Module kModule([](const JobView& job) {
#if defined(__HIP__)
  hipError_t result = hipMemcpyToSymbol(HIP_SYMBOL(jobOfModule), &job, sizeof job);
  if (result == hipSuccess) result = hipStreamSynchronize(nullptr);
  return result == hipSuccess ? nullptr : hipGetErrorString(result);
#else
  cudaError_t result = cudaMemcpyToSymbol(jobOfModule, &job, sizeof job);
  if (result == cudaSuccess) result = cudaStreamSynchronize(nullptr);
  return result == cudaSuccess ? nullptr : cudaGetErrorString(result);
#endif
});
#endif

/// Lasts for one call of a device. On a GPU, a thread of the host ends the job after a fault.
struct Use {
  const char* function;

#if !WEFT_ON_GPU
  ~Use() { checkJob(function); }
#endif
};

WEFT_ROCSHMEM_BOTH const JobView& jobFor([[maybe_unused]] const Use& use) {
#if WEFT_ON_GPU
  if (jobOfModule.heap.core_ == nullptr) {
    if (threadInBlock() == 0)
      printf("weft: a kernel called rocSHMEM before rocshmem_init, or after rocshmem_finalize\n");
    trap();
  }
  return jobOfModule;
#else
  return jobOfCpu(use.function);
#endif
}

WEFT_ROCSHMEM_BOTH Place placeIn(const char* function, rocshmem_team_t team) {
#if WEFT_ON_GPU
  const JobView& job = jobFor({function});
  if (addressOf(team) == kWorldTeam) return {job.heap.rank(), job.heap.size()};
  return {job.team(team).rank(), job.team(team).size()};
#else
  return addressOf(team) == kWorldTeam ? placeInWorld(function, mpiOfProgram()) : placeInTeam(function, team);
#endif
}

// The table's `rank(pe)`, on a device and on the host.

struct HeapRanks {
  const JobView& job;
  rocshmem_team_t team;

  WEFT_DEVICE_INLINE int operator()(int pe) const { return job.rankOf(team, pe); }
};

WEFT_DEVICE_INLINE int rank(int pe) { return pe; }

}  // namespace weft::detail::rocshmem

// NOLINTBEGIN(readability-identifier-naming, bugprone-macro-parentheses): rocSHMEM's names
namespace rocshmem {

WEFT_ROCSHMEM_BOTH int rocshmem_my_pe() { return weft::detail::rocshmem::placeIn(__func__, ROCSHMEM_TEAM_WORLD).pe; }
WEFT_ROCSHMEM_BOTH int rocshmem_n_pes() { return weft::detail::rocshmem::placeIn(__func__, ROCSHMEM_TEAM_WORLD).size; }
WEFT_ROCSHMEM_BOTH int rocshmem_team_my_pe(rocshmem_team_t team) {
  return weft::detail::rocshmem::placeIn(__func__, team).pe;
}
WEFT_ROCSHMEM_BOTH int rocshmem_team_n_pes(rocshmem_team_t team) {
  return weft::detail::rocshmem::placeIn(__func__, team).size;
}
WEFT_ROCSHMEM_BOTH int rocshmem_ctx_my_pe(rocshmem_ctx_t ctx) {
  return rocshmem_team_my_pe(weft::detail::rocshmem::teamOf(ctx));
}
WEFT_ROCSHMEM_BOTH int rocshmem_ctx_n_pes(rocshmem_ctx_t ctx) {
  return rocshmem_team_n_pes(weft::detail::rocshmem::teamOf(ctx));
}
WEFT_ROCSHMEM_BOTH int rocshmem_team_translate_pe(rocshmem_team_t from, int pe, rocshmem_team_t to) {
#if WEFT_ON_GPU
  const weft::detail::rocshmem::JobView& job = weft::detail::rocshmem::jobFor({__func__});
  return job.team(to).memberOf(job.team(from).heapRankOf(pe));
#else
  return weft::detail::rocshmem::translateOnHost(__func__, from, pe, to);
#endif
}

/// On the host it does not wait for kernels.
WEFT_ROCSHMEM_BOTH void rocshmem_barrier_all() {
#if WEFT_ON_GPU
  weft::detail::rocshmem::jobFor({__func__}).heap.barrier();
#else
  weft::detail::rocshmem::barrierOnHost(__func__);
#endif
}

WEFT_ROCSHMEM_BOTH void* rocshmem_ctx_ptr(rocshmem_ctx_t ctx, const void* dest, int pe) {
  using namespace weft::detail::rocshmem;
#if WEFT_ON_GPU
  return jobFor({__func__}).pointerTo(dest, teamOf(ctx), pe);
#else
  return HostHeap(__func__, teamOf(ctx)).pointerTo(dest, pe);
#endif
}
WEFT_ROCSHMEM_BOTH void* rocshmem_ptr(const void* dest, int pe) {
  return rocshmem_ctx_ptr(ROCSHMEM_CTX_DEFAULT, dest, pe);
}

WEFT_ROCSHMEM_DEVICE void rocshmem_threadfence_system() { weft::detail::fence(); }
WEFT_ROCSHMEM_DEVICE void rocshmem_ctx_threadfence_system(rocshmem_ctx_t /*ctx*/) { weft::detail::fence(); }

/// All threads of a block call these, and each gets the context. Blocks share queues where there are too few.
WEFT_ROCSHMEM_DEVICE int rocshmem_wg_team_create_ctx(rocshmem_team_t team, long /*options*/, rocshmem_ctx_t* ctx) {
  using Block = weft::detail::ThreadGroup<weft::Callers::Block>;
  uint32_t index = 1;
#if WEFT_ON_GPU
  index += blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
#endif
  const bool exists = team == ROCSHMEM_TEAM_WORLD || rocshmem_team_n_pes(team) > 0;
  Block::join();  // Other threads may still be using a shared variable's earlier context.
  *ctx = exists ? weft::detail::rocshmem::makeContext(index, team) : rocshmem_ctx_t{};
  Block::join();
  return exists ? 0 : -1;
}
WEFT_ROCSHMEM_DEVICE int rocshmem_wg_ctx_create(int64_t options, rocshmem_ctx_t* ctx) {
  return rocshmem_wg_team_create_ctx(ROCSHMEM_TEAM_WORLD, options, ctx);
}
WEFT_ROCSHMEM_DEVICE int rocshmem_wg_ctx_create(rocshmem_ctx_t* ctx) { return rocshmem_wg_ctx_create(0, ctx); }
WEFT_ROCSHMEM_DEVICE void rocshmem_wg_ctx_destroy(rocshmem_ctx_t* ctx) {
  weft::detail::rocshmem::jobFor({__func__}).heap.quiet<weft::Callers::Block>(weft::detail::rocshmem::contextOf(*ctx));
}
WEFT_ROCSHMEM_DEVICE void rocshmem_wg_init() {}
WEFT_ROCSHMEM_DEVICE void rocshmem_wg_init_thread(int /*requested*/, int* provided) { rocshmem_query_thread(provided); }
WEFT_ROCSHMEM_DEVICE void rocshmem_wg_finalize() {}

// A function's body. Its call is a method of SUBJECT on a device, and of a `HostHeap` on the host.
#define WEFT_ROCSHMEM_NAMES(CALLERS, CTX)                         \
  using namespace weft::detail::shmem;                            \
  using namespace weft::detail::rocshmem;                         \
  [[maybe_unused]] constexpr Callers kCallers = Callers::CALLERS; \
  [[maybe_unused]] const weft::HeapContext context = contextOf(CTX);
#define WEFT_ROCSHMEM_ON_DEVICE(RESULT, CALLERS, CTX, SUBJECT, ...) \
  {                                                                 \
    WEFT_ROCSHMEM_NAMES(CALLERS, CTX)                               \
    const Use use{__func__};                                        \
    const JobView& job = jobFor(use);                               \
    [[maybe_unused]] const HeapRanks rank{job, teamOf(CTX)};        \
    return static_cast<RESULT>(job.SUBJECT.__VA_ARGS__);            \
  }
#if WEFT_ON_GPU
#define WEFT_ROCSHMEM_ON_BOTH WEFT_ROCSHMEM_ON_DEVICE
#else
#define WEFT_ROCSHMEM_ON_BOTH(RESULT, CALLERS, CTX, SUBJECT, ...)            \
  {                                                                          \
    WEFT_ROCSHMEM_NAMES(CALLERS, CTX)                                        \
    return static_cast<RESULT>(HostHeap(__func__, teamOf(CTX)).__VA_ARGS__); \
  }
#endif

/* clang-format off */

// A function of the heap, with and without a context. WHERE is DEVICE or BOTH.
#define WEFT_ROCSHMEM_FOR(WHERE, CALLERS, RESULT, NAME, PARAMETERS, ...) \
  WEFT_ROCSHMEM_##WHERE RESULT rocshmem_##NAME PARAMETERS \
    WEFT_ROCSHMEM_ON_##WHERE(RESULT, CALLERS, ROCSHMEM_CTX_DEFAULT, heap, __VA_ARGS__) \
  WEFT_ROCSHMEM_##WHERE RESULT rocshmem_ctx_##NAME(rocshmem_ctx_t ctx, WEFT_SHMEM_UNPACK PARAMETERS) \
    WEFT_ROCSHMEM_ON_##WHERE(RESULT, CALLERS, ctx, heap, __VA_ARGS__)
#define WEFT_ROCSHMEM_FOR_THREADS(...) WEFT_ROCSHMEM_FOR(BOTH, Thread, __VA_ARGS__)
#define WEFT_ROCSHMEM_FOR_ALL(RESULT, NAME, ...)                    \
  WEFT_ROCSHMEM_FOR(BOTH, Thread, RESULT, NAME, __VA_ARGS__)        \
  WEFT_ROCSHMEM_FOR(DEVICE, Warp, RESULT, NAME##_wave, __VA_ARGS__) \
  WEFT_ROCSHMEM_FOR(DEVICE, Block, RESULT, NAME##_wg, __VA_ARGS__)

// The same for those that have no parameters.
#define WEFT_ROCSHMEM_BARE(WHERE, CALLERS, NAME, METHOD) \
  WEFT_ROCSHMEM_##WHERE void rocshmem_##NAME() \
    WEFT_ROCSHMEM_ON_##WHERE(void, CALLERS, ROCSHMEM_CTX_DEFAULT, heap, METHOD<kCallers>(context)) \
  WEFT_ROCSHMEM_##WHERE void rocshmem_ctx_##NAME(rocshmem_ctx_t ctx) \
    WEFT_ROCSHMEM_ON_##WHERE(void, CALLERS, ctx, heap, METHOD<kCallers>(context))

// Release 2 gives the vector forms one value. As templates, they win over the pointer for a literal 0.
#define WEFT_ROCSHMEM_ONE_VALUE(T, RESULT, NAME, PARAMETERS, ...) \
  template <class Value, std::enable_if_t<std::is_convertible_v<Value, T>, int> = 0> \
  WEFT_ROCSHMEM_BOTH RESULT NAME##_vector(T* ivars, size_t nelems, WEFT_SHMEM_UNPACK PARAMETERS, int cmp, Value value) { \
    return NAME(ivars, nelems, __VA_ARGS__, cmp, static_cast<T>(value)); \
  }
#define WEFT_ROCSHMEM_WAITS(T, N, F) \
  WEFT_SHMEM_TYPED_WAITS(T, N, F) \
  WEFT_ROCSHMEM_ONE_VALUE(T, void, rocshmem_##N##wait_until_all, (const int* status), status) \
  WEFT_ROCSHMEM_ONE_VALUE(T, size_t, rocshmem_##N##wait_until_any, (const int* status), status) \
  WEFT_ROCSHMEM_ONE_VALUE(T, size_t, rocshmem_##N##wait_until_some, (size_t* indices, const int* status), indices, status)

WEFT_SHMEM_TRANSFERS(WEFT_ROCSHMEM_FOR_ALL, WEFT_SHMEM_GPU_TYPES)
WEFT_SHMEM_SIGNAL_WAITS(WEFT_ROCSHMEM_FOR_ALL)
WEFT_SHMEM_VALUES(WEFT_ROCSHMEM_FOR_THREADS, WEFT_SHMEM_GPU_TYPES)
WEFT_SHMEM_GPU_TYPES(WEFT_ROCSHMEM_WAITS, WEFT_ROCSHMEM_FOR_THREADS)

WEFT_ROCSHMEM_BARE(BOTH, Thread, fence, fence)
WEFT_ROCSHMEM_FOR_THREADS(void, fence, (int /*pe*/), fence(context))
WEFT_ROCSHMEM_BARE(BOTH, Thread, quiet, quiet)
WEFT_ROCSHMEM_FOR_THREADS(void, pe_quiet, (const int* /*pes*/, size_t /*npes*/), quiet(context))
WEFT_ROCSHMEM_BARE(BOTH, Thread, sync_all, sync)
WEFT_ROCSHMEM_BARE(DEVICE, Warp, sync_all_wave, sync)
WEFT_ROCSHMEM_BARE(DEVICE, Block, sync_all_wg, sync)
WEFT_ROCSHMEM_BARE(DEVICE, Block, wg_sync_all, sync)
WEFT_ROCSHMEM_DEVICE void rocshmem_ctx_barrier_all(rocshmem_ctx_t ctx)
  WEFT_ROCSHMEM_ON_DEVICE(void, Thread, ctx, heap, barrier(context))
WEFT_ROCSHMEM_BARE(DEVICE, Warp, barrier_all_wave, barrier)
WEFT_ROCSHMEM_BARE(DEVICE, Block, barrier_all_wg, barrier)
WEFT_ROCSHMEM_BARE(DEVICE, Block, wg_barrier_all, barrier)

// The collectives of a team, in kernels.

#define WEFT_ROCSHMEM_MEETINGS(CALLERS, SUFFIX) \
  WEFT_ROCSHMEM_DEVICE void rocshmem_ctx_sync##SUFFIX(rocshmem_ctx_t ctx, rocshmem_team_t team) \
    WEFT_ROCSHMEM_ON_DEVICE(void, CALLERS, ctx, team(team), sync<kCallers>(context)) \
  WEFT_ROCSHMEM_DEVICE void rocshmem_ctx_barrier##SUFFIX(rocshmem_ctx_t ctx, rocshmem_team_t team) \
    WEFT_ROCSHMEM_ON_DEVICE(void, CALLERS, ctx, team(team), barrier<kCallers>(context)) \
  WEFT_ROCSHMEM_DEVICE void rocshmem_barrier##SUFFIX() \
    WEFT_ROCSHMEM_ON_DEVICE(void, CALLERS, ROCSHMEM_CTX_DEFAULT, team(ROCSHMEM_TEAM_WORLD), barrier<kCallers>(context))

WEFT_ROCSHMEM_MEETINGS(Thread, )
WEFT_ROCSHMEM_MEETINGS(Warp, _wave)
WEFT_ROCSHMEM_MEETINGS(Block, _wg)
WEFT_ROCSHMEM_DEVICE void rocshmem_ctx_wg_team_sync(rocshmem_ctx_t ctx, rocshmem_team_t team)
  WEFT_ROCSHMEM_ON_DEVICE(void, Block, ctx, team(team), sync<kCallers>(context))
WEFT_ROCSHMEM_DEVICE void rocshmem_wg_team_sync(rocshmem_team_t team)
  WEFT_ROCSHMEM_ON_DEVICE(void, Block, ROCSHMEM_CTX_DEFAULT, team(team), sync<kCallers>(context))

#define WEFT_ROCSHMEM_BUFFERS(T) rocshmem_team_t team, T* dest, const T* source, int nelems

// A block's collective, under the names of release 2 and of release 3.
#define WEFT_ROCSHMEM_COLLECTIVE(RESULT, PREFIX, NAME, PARAMETERS, ...) \
  WEFT_ROCSHMEM_DEVICE RESULT rocshmem_ctx_##PREFIX##wg_##NAME(rocshmem_ctx_t ctx, WEFT_SHMEM_UNPACK PARAMETERS) \
    WEFT_ROCSHMEM_ON_DEVICE(RESULT, Block, ctx, team(team), __VA_ARGS__) \
  WEFT_ROCSHMEM_DEVICE RESULT rocshmem_ctx_##PREFIX##NAME##_wg(rocshmem_ctx_t ctx, WEFT_SHMEM_UNPACK PARAMETERS) \
    WEFT_ROCSHMEM_ON_DEVICE(RESULT, Block, ctx, team(team), __VA_ARGS__)

#define WEFT_ROCSHMEM_EXCHANGES(T, N, UNUSED) \
  WEFT_ROCSHMEM_COLLECTIVE(void, N, broadcast, (WEFT_ROCSHMEM_BUFFERS(T), int root), \
                           broadcast<kCallers>(dest, source, nelems, root, context)) \
  WEFT_ROCSHMEM_COLLECTIVE(void, N, alltoall, (WEFT_ROCSHMEM_BUFFERS(T)), \
                           allToAll<kCallers>(dest, source, nelems, context)) \
  WEFT_ROCSHMEM_COLLECTIVE(void, N, fcollect, (WEFT_ROCSHMEM_BUFFERS(T)), \
                           allGather<kCallers>(dest, source, nelems, context)) \
  WEFT_ROCSHMEM_DEVICE void rocshmem_##N##alltoall_wg(WEFT_ROCSHMEM_BUFFERS(T)) \
    WEFT_ROCSHMEM_ON_DEVICE(void, Block, ROCSHMEM_CTX_DEFAULT, team(team), \
                            allToAll<kCallers>(dest, source, nelems, context)) \
  WEFT_ROCSHMEM_DEVICE void rocshmem_##N##alltoallv_wg(rocshmem_team_t team, T* dest, const size_t* destCounts, \
      const size_t* destOffsets, const T* source, const size_t* sourceCounts, const size_t* sourceOffsets) \
    WEFT_ROCSHMEM_ON_DEVICE(void, Block, ROCSHMEM_CTX_DEFAULT, team(team), \
                            allToAllV<kCallers>(dest, destCounts, destOffsets, source, sourceCounts, sourceOffsets, \
                                                context)) \
  WEFT_ROCSHMEM_HOST void rocshmem_ctx_##N##broadcast(rocshmem_ctx_t ctx, WEFT_ROCSHMEM_BUFFERS(T), int root) { \
    using namespace weft::detail::rocshmem; \
    HostHeap(__func__, team).broadcast(dest, source, nelems, root, contextOf(ctx)); \
  } \
  WEFT_ROCSHMEM_HOST void rocshmem_ctx_##N##broadcast(rocshmem_ctx_t ctx, T* dest, const T* source, int nelems, \
                                                      int root, int start, int logStride, int size, long* /*pSync*/) { \
    using namespace weft::detail::rocshmem; \
    HostCall call = HostHeap::broadcastOf(dest, source, nelems, root); \
    call.context = contextOf(ctx); \
    callOnActiveSet(__func__, call, start, logStride, size); \
  }

#define WEFT_ROCSHMEM_REDUCTION(T, PREFIX, OP) \
  WEFT_ROCSHMEM_COLLECTIVE(int, PREFIX, reduce, (WEFT_ROCSHMEM_BUFFERS(T)), \
    allReduce<kCallers>(dest, source, nelems, weft::ReduceOp::OP, context) ? ROCSHMEM_SUCCESS : ROCSHMEM_ERROR) \
  WEFT_ROCSHMEM_HOST int rocshmem_ctx_##PREFIX##reduce(rocshmem_ctx_t ctx, WEFT_ROCSHMEM_BUFFERS(T)) { \
    using namespace weft::detail::rocshmem; \
    HostHeap(__func__, team).allReduce(dest, source, nelems, weft::ReduceOp::OP, contextOf(ctx)); \
    return ROCSHMEM_SUCCESS; \
  } \
  WEFT_ROCSHMEM_HOST int rocshmem_ctx_##PREFIX##reduce_on_stream(rocshmem_ctx_t ctx, WEFT_ROCSHMEM_BUFFERS(T), \
                                                                 weft::detail::StreamObject* stream) { \
    using namespace weft::detail::rocshmem; \
    HostHeap(__func__, team, stream).allReduce(dest, source, nelems, weft::ReduceOp::OP, contextOf(ctx)); \
    return ROCSHMEM_SUCCESS; \
  }
#define WEFT_ROCSHMEM_ARITHMETIC(T, N, UNUSED) \
  WEFT_ROCSHMEM_REDUCTION(T, N##sum_, Sum) \
  WEFT_ROCSHMEM_REDUCTION(T, N##prod_, Product) \
  WEFT_ROCSHMEM_REDUCTION(T, N##min_, Min) \
  WEFT_ROCSHMEM_REDUCTION(T, N##max_, Max)
#define WEFT_ROCSHMEM_INTEGER_REDUCTIONS(T, N, UNUSED) \
  WEFT_ROCSHMEM_ARITHMETIC(T, N, UNUSED) \
  WEFT_ROCSHMEM_REDUCTION(T, N##and_, And) \
  WEFT_ROCSHMEM_REDUCTION(T, N##or_, Or) \
  WEFT_ROCSHMEM_REDUCTION(T, N##xor_, Xor)

WEFT_SHMEM_GPU_DISTINCT(WEFT_ROCSHMEM_EXCHANGES, )
WEFT_SHMEM_FLOATS(WEFT_ROCSHMEM_ARITHMETIC, )
WEFT_SHMEM_SIGNED_INTS(WEFT_ROCSHMEM_INTEGER_REDUCTIONS, )
WEFT_ROCSHMEM_INTEGER_REDUCTIONS(short, short_, )

// The other calls in a stream.

#define WEFT_ROCSHMEM_IN_STREAM(NAME, PARAMETERS, TEAM, ...) \
  WEFT_ROCSHMEM_HOST void rocshmem_##NAME##_on_stream(WEFT_SHMEM_UNPACK PARAMETERS weft::detail::StreamObject* stream) { \
    WEFT_ROCSHMEM_NAMES(Thread, ROCSHMEM_CTX_DEFAULT) \
    HostHeap(__func__, TEAM, stream).__VA_ARGS__; \
  }

WEFT_ROCSHMEM_IN_STREAM(barrier_all, (), ROCSHMEM_TEAM_WORLD, barrier(context))
WEFT_ROCSHMEM_IN_STREAM(sync_all, (), ROCSHMEM_TEAM_WORLD, sync(context))
WEFT_ROCSHMEM_IN_STREAM(quiet, (), ROCSHMEM_TEAM_WORLD, quiet(context))
WEFT_ROCSHMEM_IN_STREAM(putmem, (void* dest, const void* source, size_t bytes, int pe,), ROCSHMEM_TEAM_WORLD,
                        put<kCallers>(dest, source, bytes, pe, context))
WEFT_ROCSHMEM_IN_STREAM(getmem, (void* dest, const void* source, size_t bytes, int pe,), ROCSHMEM_TEAM_WORLD,
                        get<kCallers>(dest, source, bytes, pe, context))
WEFT_ROCSHMEM_IN_STREAM(putmem_signal, (void* dest, const void* source, size_t bytes, uint64_t* sig_addr,
                                        uint64_t signal, int sig_op, int pe,), ROCSHMEM_TEAM_WORLD,
                        putWithSignal<kCallers>(dest, source, bytes, sig_addr, signal, signalOp(sig_op), pe, context))
WEFT_ROCSHMEM_IN_STREAM(signal_wait_until, (uint64_t* sig_addr, int cmp, uint64_t value,), ROCSHMEM_TEAM_WORLD,
                        waitForSignal<kCallers>(sig_addr, comparison(cmp), value))
WEFT_ROCSHMEM_IN_STREAM(alltoallmem, (rocshmem_team_t team, void* dest, const void* source, size_t bytes,), team,
                        allToAll(dest, source, bytes))
WEFT_ROCSHMEM_IN_STREAM(broadcastmem, (rocshmem_team_t team, void* dest, const void* source, size_t bytes, int root,),
                        team, broadcast(dest, source, bytes, root, context))

/* clang-format on */

}  // namespace rocshmem
// NOLINTEND(readability-identifier-naming, bugprone-macro-parentheses)
