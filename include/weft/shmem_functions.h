#ifndef WEFT_SHMEM_FUNCTIONS_H
#define WEFT_SHMEM_FUNCTIONS_H

/* The functions of <shmem.h>, as lists in the form of <weft/shmem_table.h>. It is no part of the interface. */

#include <weft/shmem_table.h>

/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses): their arguments are types */

#define WEFT_SHMEM_INTERLEAVED(F, T, BYTES, PUT, GET) \
  F(void, PUT, (T* dest, const T* source, ptrdiff_t dst, ptrdiff_t sst, size_t bsize, size_t nblocks, int pe), \
    putBlocks(dest, source, {dst, sst, bsize, nblocks, BYTES}, rank(pe), context)) \
  F(void, GET, (T* dest, const T* source, ptrdiff_t dst, ptrdiff_t sst, size_t bsize, size_t nblocks, int pe), \
    getBlocks(dest, source, {dst, sst, bsize, nblocks, BYTES}, rank(pe), context))

#define WEFT_SHMEM_TYPED_INTERLEAVED(T, N, F) WEFT_SHMEM_INTERLEAVED(F, T, sizeof(T), N##ibput, N##ibget)
#define WEFT_SHMEM_SIZED_INTERLEAVED(BITS, F) WEFT_SHMEM_INTERLEAVED(F, void, BITS / 8, ibput##BITS, ibget##BITS)

/* Each of these also has a form that takes a context. */
#define WEFT_SHMEM_WITH_CONTEXTS(F) \
  WEFT_SHMEM_TRANSFERS(F, WEFT_SHMEM_RMA_TYPES) \
  WEFT_SHMEM_RMA_TYPES(WEFT_SHMEM_TYPED_INTERLEAVED, F) \
  WEFT_SHMEM_SIZES(WEFT_SHMEM_SIZED_INTERLEAVED, F) \
  WEFT_SHMEM_VALUES(F, WEFT_SHMEM_RMA_TYPES) \
  F(void, signal_add, (uint64_t* sig_addr, uint64_t signal, int pe), \
    signal<kCallers>(sig_addr, signal, weft::SignalOp::Add, rank(pe), context)) \
  F(void, signal_set, (uint64_t* sig_addr, uint64_t signal, int pe), \
    signal<kCallers>(sig_addr, signal, weft::SignalOp::Set, rank(pe), context))

#define WEFT_SHMEM_OLD_ATOMICS(T, N, F) \
  F(T, N##cswap, (T* dest, T cond, T value, int pe), compareAndSwap(dest, cond, value, pe)) \
  F(T, N##fadd, (T* dest, T value, int pe), fetchUpdate<AtomicOp::Add>(dest, value, pe)) \
  F(T, N##finc, (T* dest, int pe), fetchUpdate<AtomicOp::Add>(dest, 1, pe)) \
  F(void, N##add, (T* dest, T value, int pe), update<AtomicOp::Add>(dest, value, pe)) \
  F(void, N##inc, (T* dest, int pe), update<AtomicOp::Add>(dest, 1, pe))

#define WEFT_SHMEM_OLD_EXCHANGES(T, N, F) \
  F(T, N##swap, (T* dest, T value, int pe), fetchUpdate<AtomicOp::Set>(dest, value, pe)) \
  F(T, N##fetch, (const T* source, int pe), atomicLoad(source, pe)) \
  F(void, N##set, (T* dest, T value, int pe), update<AtomicOp::Set>(dest, value, pe))

#define WEFT_SHMEM_OLD_WAIT(T, N, F) \
  F(void, N##wait, (volatile T* ivar, T cmp_value), waitUntil(const_cast<T*>(ivar), Comparison::NotEqual, cmp_value))

#define WEFT_SHMEM_OLD_INTS(X, a) X(short, short_, a) WEFT_SHMEM_SIGNED_INTS(X, a)
#define WEFT_SHMEM_OLD_EXTENDED(X, a) WEFT_SHMEM_SIGNED_INTS(X, a) WEFT_SHMEM_FLOATS(X, a)
#define WEFT_SHMEM_OLD_REALS(X, a) WEFT_SHMEM_OLD_INTS(X, a) WEFT_SHMEM_FLOATS(X, a) X(long double, longdouble_, a)

#define WEFT_SHMEM_WITHOUT_CONTEXTS(F) \
  WEFT_SHMEM_WAIT_TYPES(WEFT_SHMEM_TYPED_WAITS, F) \
  WEFT_SHMEM_SIGNAL_WAITS(F) \
  F(void, fence, (void), fence()) \
  F(void, quiet, (void), quiet()) \
  F(void, barrier_all, (void), barrier()) \
  F(void, sync_all, (void), sync()) \
  F(int, my_pe, (void), rank()) \
  F(int, n_pes, (void), size()) \
  F(void*, ptr, (const void* dest, int pe), pointerTo(const_cast<void*>(dest), pe)) \
  F(void, set_lock, (volatile long* lock), lock(lockWord(lock))) \
  F(void, clear_lock, (volatile long* lock), unlock(lockWord(lock))) \
  F(int, test_lock, (volatile long* lock), tryLock(lockWord(lock)) ? 0 : 1) \
  WEFT_SHMEM_SIGNED_INTS(WEFT_SHMEM_OLD_ATOMICS, F) \
  WEFT_SHMEM_OLD_EXTENDED(WEFT_SHMEM_OLD_EXCHANGES, F) \
  WEFT_SHMEM_OLD_INTS(WEFT_SHMEM_OLD_WAIT, F) \
  F(void, wait, (volatile long* ivar, long cmp_value), \
    waitUntil(const_cast<long*>(ivar), Comparison::NotEqual, cmp_value)) \
  F(void, wait_until, (volatile long* ivar, int cmp, long cmp_value), \
    waitUntil(const_cast<long*>(ivar), comparison(cmp), cmp_value))

/* In the collectives the call is a method of `Group`, which `team` or an active set names. It may use
 * `function`, the function's name. */

#define WEFT_SHMEM_MOVES(F, T, BYTES, BROADCAST, COLLECT, FCOLLECT, ALLTOALL, ALLTOALLS) \
  F(int, BROADCAST, (shmem_team_t team, T* dest, const T* source, size_t nelems, int PE_root), \
    broadcast(dest, source, {nelems, BYTES}, PE_root, true)) \
  F(int, COLLECT, (shmem_team_t team, T* dest, const T* source, size_t nelems), collect(dest, source, {nelems, BYTES})) \
  F(int, FCOLLECT, (shmem_team_t team, T* dest, const T* source, size_t nelems), \
    allGather(dest, source, {nelems, BYTES})) \
  F(int, ALLTOALL, (shmem_team_t team, T* dest, const T* source, size_t nelems), \
    allToAll(dest, source, 1, 1, {nelems, BYTES})) \
  F(int, ALLTOALLS, (shmem_team_t team, T* dest, const T* source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems), \
    allToAll(dest, source, dst, sst, {nelems, BYTES}))

#define WEFT_SHMEM_TYPED_MOVES(T, N, F) \
  WEFT_SHMEM_MOVES(F, T, sizeof(T), N##broadcast, N##collect, N##fcollect, N##alltoall, N##alltoalls)

#define WEFT_SHMEM_REDUCE(F, T, NAME, OP) \
  F(int, NAME##_reduce, (shmem_team_t team, T* dest, const T* source, size_t nreduce), \
    reduce(function, dest, source, nreduce, reductionOf<T, weft::ReduceOp::OP>()))

#define WEFT_SHMEM_SCANS(T, N, F) \
  F(int, N##sum_inscan, (shmem_team_t team, T* dest, const T* source, size_t nelems), \
    scan(function, dest, source, {nelems, sizeof(T)}, combineArrays<T, weft::ReduceOp::Sum>, Scan::Inclusive)) \
  F(int, N##sum_exscan, (shmem_team_t team, T* dest, const T* source, size_t nelems), \
    scan(function, dest, source, {nelems, sizeof(T)}, combineArrays<T, weft::ReduceOp::Sum>, Scan::Exclusive))

#define WEFT_SHMEM_ACTIVE_SET int PE_start, int logPE_stride, int PE_size

#define WEFT_SHMEM_TO_ALL(F, T, NAME, OP) \
  F(void, NAME##_to_all, (T* dest, const T* source, int nreduce, WEFT_SHMEM_ACTIVE_SET, T* pWrk, long* pSync), \
    reduce(function, dest, source, nreduce, reductionOf<T, weft::ReduceOp::OP>()))

#define WEFT_SHMEM_MASK_REDUCE(T, N, F) \
  WEFT_SHMEM_REDUCE(F, T, N##and, And) WEFT_SHMEM_REDUCE(F, T, N##or, Or) WEFT_SHMEM_REDUCE(F, T, N##xor, Xor)
#define WEFT_SHMEM_BOUND_REDUCE(T, N, F) WEFT_SHMEM_REDUCE(F, T, N##min, Min) WEFT_SHMEM_REDUCE(F, T, N##max, Max)
#define WEFT_SHMEM_SUM_REDUCE(T, N, F) WEFT_SHMEM_REDUCE(F, T, N##sum, Sum) WEFT_SHMEM_REDUCE(F, T, N##prod, Product)
#define WEFT_SHMEM_MASK_TO_ALL(T, N, F) \
  WEFT_SHMEM_TO_ALL(F, T, N##and, And) WEFT_SHMEM_TO_ALL(F, T, N##or, Or) WEFT_SHMEM_TO_ALL(F, T, N##xor, Xor)
#define WEFT_SHMEM_BOUND_TO_ALL(T, N, F) WEFT_SHMEM_TO_ALL(F, T, N##min, Min) WEFT_SHMEM_TO_ALL(F, T, N##max, Max)
#define WEFT_SHMEM_SUM_TO_ALL(T, N, F) WEFT_SHMEM_TO_ALL(F, T, N##sum, Sum) WEFT_SHMEM_TO_ALL(F, T, N##prod, Product)

#define WEFT_SHMEM_ON_TEAMS(F) \
  F(int, team_sync, (shmem_team_t team), sync()) \
  WEFT_SHMEM_RMA_TYPES(WEFT_SHMEM_TYPED_MOVES, F) \
  WEFT_SHMEM_MOVES(F, void, 1, broadcastmem, collectmem, fcollectmem, alltoallmem, alltoallsmem) \
  WEFT_SHMEM_MASK_TYPES(WEFT_SHMEM_MASK_REDUCE, F) \
  WEFT_SHMEM_RMA_TYPES(WEFT_SHMEM_BOUND_REDUCE, F) \
  WEFT_SHMEM_SUM_TYPES(WEFT_SHMEM_SUM_REDUCE, F) \
  WEFT_SHMEM_SUM_TYPES(WEFT_SHMEM_SCANS, F)

#define WEFT_SHMEM_OLD_MOVES(BITS, F) \
  F(void, broadcast##BITS, \
    (void* dest, const void* source, size_t nelems, int PE_root, WEFT_SHMEM_ACTIVE_SET, long* pSync), \
    broadcast(dest, source, {nelems, BITS / 8}, PE_root, false)) \
  F(void, collect##BITS, (void* dest, const void* source, size_t nelems, WEFT_SHMEM_ACTIVE_SET, long* pSync), \
    collect(dest, source, {nelems, BITS / 8})) \
  F(void, fcollect##BITS, (void* dest, const void* source, size_t nelems, WEFT_SHMEM_ACTIVE_SET, long* pSync), \
    allGather(dest, source, {nelems, BITS / 8})) \
  F(void, alltoall##BITS, (void* dest, const void* source, size_t nelems, WEFT_SHMEM_ACTIVE_SET, long* pSync), \
    allToAll(dest, source, 1, 1, {nelems, BITS / 8})) \
  F(void, alltoalls##BITS, \
    (void* dest, const void* source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, WEFT_SHMEM_ACTIVE_SET, long* pSync), \
    allToAll(dest, source, dst, sst, {nelems, BITS / 8}))

#define WEFT_SHMEM_ON_ACTIVE_SETS(F) \
  F(void, barrier, (WEFT_SHMEM_ACTIVE_SET, long* pSync), barrier()) \
  F(void, sync, (WEFT_SHMEM_ACTIVE_SET, long* pSync), sync()) \
  WEFT_SHMEM_OLD_MOVES(32, F) \
  WEFT_SHMEM_OLD_MOVES(64, F) \
  WEFT_SHMEM_OLD_INTS(WEFT_SHMEM_MASK_TO_ALL, F) \
  WEFT_SHMEM_OLD_REALS(WEFT_SHMEM_BOUND_TO_ALL, F) \
  WEFT_SHMEM_OLD_REALS(WEFT_SHMEM_SUM_TO_ALL, F) \
  WEFT_SHMEM_COMPLEX(WEFT_SHMEM_SUM_TO_ALL, F)

/* These are written out. */
#define WEFT_SHMEM_OTHERS(F) \
  F(void, init, (void), ) \
  F(int, init_thread, (int requested, int* provided), ) \
  F(void, query_thread, (int* provided), ) \
  F(void, query_initialized, (int* initialized), ) \
  F(void, finalize, (void), ) \
  F(void, global_exit, (int status), ) \
  F(int, pe_accessible, (int pe), ) \
  F(int, addr_accessible, (const void* addr, int pe), ) \
  F(void, info_get_version, (int* major, int* minor), ) \
  F(void, info_get_name, (char* name), ) \
  F(void, pcontrol, (int level, ...), ) \
  F(void*, malloc, (size_t size), ) \
  F(void*, malloc_with_hints, (size_t size, long hints), ) \
  F(void*, calloc, (size_t count, size_t size), ) \
  F(void*, align, (size_t alignment, size_t size), ) \
  F(void*, realloc, (void* ptr, size_t size), ) \
  F(void, free, (void* ptr), ) \
  F(int, team_my_pe, (shmem_team_t team), ) \
  F(int, team_n_pes, (shmem_team_t team), ) \
  F(int, team_get_config, (shmem_team_t team, long config_mask, shmem_team_config_t* config), ) \
  F(int, team_translate_pe, (shmem_team_t src_team, int src_pe, shmem_team_t dest_team), ) \
  F(void*, team_ptr, (shmem_team_t team, const void* dest, int pe), ) \
  F(int, team_split_strided, \
    (shmem_team_t parent_team, int start, int stride, int size, const shmem_team_config_t* config, long config_mask, \
     shmem_team_t* new_team), ) \
  F(int, team_split_2d, \
    (shmem_team_t parent_team, int xrange, const shmem_team_config_t* xaxis_config, long xaxis_mask, \
     shmem_team_t* xaxis_team, const shmem_team_config_t* yaxis_config, long yaxis_mask, shmem_team_t* yaxis_team), ) \
  F(void, team_destroy, (shmem_team_t team), ) \
  F(int, ctx_create, (long options, shmem_ctx_t* ctx), ) \
  F(int, team_create_ctx, (shmem_team_t team, long options, shmem_ctx_t* ctx), ) \
  F(void, ctx_destroy, (shmem_ctx_t ctx), ) \
  F(int, ctx_get_team, (shmem_ctx_t ctx, shmem_team_t* team), ) \
  F(void, ctx_fence, (shmem_ctx_t ctx), ) \
  F(void, ctx_quiet, (shmem_ctx_t ctx), ) \
  F(void, pe_quiet, (const int* target_pes, size_t npes), ) \
  F(void, ctx_pe_quiet, (shmem_ctx_t ctx, const int* target_pes, size_t npes), ) \
  F(void, ctx_session_start, \
    (shmem_ctx_t ctx, long options, const shmem_ctx_session_config_t* config, long config_mask), ) \
  F(void, ctx_session_stop, (shmem_ctx_t ctx), )

/* NOLINTEND(bugprone-macro-parentheses) */
/* clang-format on */

/* `F` gets each function, and `WITH_CONTEXT` those that have a second form. */
#define WEFT_SHMEM_FUNCTIONS(F, WITH_CONTEXT) \
  WEFT_SHMEM_OTHERS(F)                        \
  WEFT_SHMEM_WITH_CONTEXTS(F)                 \
  WEFT_SHMEM_WITH_CONTEXTS(WITH_CONTEXT)      \
  WEFT_SHMEM_WITHOUT_CONTEXTS(F)              \
  WEFT_SHMEM_ON_TEAMS(F)                      \
  WEFT_SHMEM_ON_ACTIVE_SETS(F)

#endif
