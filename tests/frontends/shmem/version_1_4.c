/* What OpenSHMEM had by version 1.4, so that Open MPI runs it too. For 2 to 8 PEs. */

#include <complex.h>
#include <stdint.h>
#include <string.h>

#include "check.h"

enum { kCount = 1000, kMostPes = 8 };

long initialized[3] = {7, 8, 9};
static long psync[SHMEM_SYNC_SIZE];

/* Open MPI 4.1 may clear the memory after a peer has written to it. */
static void* zeros(size_t count, size_t bytes) {
  void* memory = shmem_calloc(count, bytes);
  shmem_barrier_all();
  return memory;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `T` is a type */
/* Between a static array, the heap and the stack. */
#define TRANSFERS(T, N)                                                                   \
  do {                                                                                    \
    static T global[kCount];                                                              \
    T* heap = zeros(kCount, sizeof(T));                                                   \
    T local[kCount];                                                                      \
    for (int i = 0; i < kCount; ++i) local[i] = (T)(me + i % 100);                        \
    shmem_##N##_put(global, local, kCount, next);                                         \
    shmem_iput(heap, local, 3, 2, 10, next);                                              \
    shmem_barrier_all();                                                                  \
    CHECK(global[kCount - 1] == (T)(before + 99));                                        \
    CHECK(heap[27] == (T)(before + 18) && heap[28] == 0 && heap[30] == 0);                \
    shmem_get_nbi(heap + 100, global, 100, next);                                         \
    shmem_##N##_iget(local, global, 2, 5, 4, before);                                     \
    shmem_quiet();                                                                        \
    CHECK(heap[199] == (T)(me + 99) && local[6] == (T)((me + 2 * size - 2) % size + 15)); \
    shmem_p(heap + 500, (T)me, next);                                                     \
    shmem_quiet();                                                                        \
    CHECK(shmem_g(heap + 500, next) == (T)me);                                            \
    shmem_free(heap);                                                                     \
  } while (0)

static void transfers(void) {
  TRANSFERS(char, char);
  TRANSFERS(short, short);
  TRANSFERS(unsigned, uint);
  TRANSFERS(int64_t, int64);
  TRANSFERS(float, float);
  TRANSFERS(long double, longdouble);

  static char bytes[64];
  char text[] = "0123456789abcdefghijklmnopqrstuvwxyz";
  shmem_put128(bytes, text, 2, next);
  shmem_fence();
  shmem_putmem(bytes + 1, "--", 2, next);
  shmem_barrier_all();
  CHECK(strcmp(bytes, "0--3456789abcdefghijklmnopqrstuv") == 0);
  CHECK(shmem_long_g(initialized + 2, next) == 9);
  CHECK(shmem_addr_accessible(bytes, next) && !shmem_addr_accessible(text, next) && shmem_ptr(bytes, me) == bytes);
  CHECK(shmem_pe_accessible(size - 1) && !shmem_pe_accessible(size));
}

static void memory(void) {
  int* values = shmem_malloc(10 * sizeof(int));
  void* aligned = shmem_align(4096, 1);
  CHECK((uintptr_t)aligned % 4096 == 0);
  shmem_int_p(values + 9, me, next);
  shmem_barrier_all();
  values = shmem_realloc(values, 100000 * sizeof(int));
  CHECK(values[9] == before && shmem_int_g(values + 9, next) == me);
  shmem_free(values);
  shmem_free(aligned);
}

#define ATOMICS(T)                                                              \
  do {                                                                          \
    T* at = zeros(4, sizeof(T));                                                \
    for (int i = 0; i < 5; ++i) {                                               \
      shmem_atomic_add(at + 1, shmem_atomic_fetch_inc(at, 0), 0);               \
    }                                                                           \
    shmem_atomic_or(at + 2, (T)3 << 2 * me, 0);                                 \
    shmem_quiet();                                                              \
    shmem_atomic_xor(at + 2, (T)1 << 2 * me, 0);                                \
    CHECK(shmem_atomic_compare_swap(at + 3, 1, 2, next) == 0);                  \
    CHECK(shmem_atomic_compare_swap(at + 3, 0, 5, next) == 0);                  \
    CHECK(shmem_atomic_swap(at + 3, 6, next) == 5);                             \
    shmem_barrier_all();                                                        \
    const T total = 5 * size;                                                   \
    CHECK(shmem_atomic_fetch(at + 1, 0) == total * (total - 1) / 2);            \
    CHECK(shmem_atomic_fetch(at + 2, 0) == (0xaaaaU & ((1U << 2 * size) - 1))); \
    shmem_free(at);                                                             \
  } while (0)

/* NOLINTEND(bugprone-macro-parentheses) */

static void atomicsAndLocks(void) {
#ifndef OSHMEM_MAJOR_VERSION /* Open MPI 4.1 overruns its stack in these. */
  ATOMICS(unsigned);
#endif
  ATOMICS(unsigned long);

  static long lock, guarded;
  static int old;
  shmem_int_fadd(&old, 2, 0);
  for (int i = 0; i < 10; ++i) {
    shmem_set_lock(&lock);
    shmem_long_p(&guarded, shmem_long_g(&guarded, 1) + 1, 1);
    shmem_clear_lock(&lock);
  }
  shmem_barrier_all();
  CHECK(shmem_long_g(&guarded, 1) == 10 * size && shmem_int_fetch(&old, 0) == 2 * size);
  if (me == 0) CHECK(shmem_test_lock(&lock) == 0);
  shmem_barrier_all();
  if (me != 0) CHECK(shmem_test_lock(&lock) == 1);
  shmem_barrier_all();
  if (me == 0) shmem_clear_lock(&lock);
}

static void waitsAndContexts(void) {
  static int data;
  static short flag;
  shmem_ctx_t context;
  CHECK(shmem_ctx_create(SHMEM_CTX_PRIVATE, &context) == 0);
  CHECK(!shmem_test(&flag, SHMEM_CMP_NE, 0));
  shmem_sync_all();
  shmem_p(context, &data, 40 + me, next);
  shmem_ctx_fence(context);
  shmem_ctx_short_p(context, &flag, -3, next);
  shmem_ctx_destroy(context);
  shmem_wait_until(&flag, SHMEM_CMP_LT, 0);
  CHECK(data == 40 + before);
}

/* Among every 2^log-th PE. */
static void collectives(int log) {
  static int64_t source[2 * kMostPes], dest[2 * kMostPes * kMostPes];
  static short mask[1], masks[1], short_work[SHMEM_REDUCE_MIN_WRKDATA_SIZE + 1];
  static double value[1], work[SHMEM_REDUCE_MIN_WRKDATA_SIZE + 1];
  const int count = ((size - 1) >> log) + 1;
  const int index = me >> log;
  shmem_barrier_all();
  if (index << log != me) return;
#define STEP(name, ...) (shmem_barrier(0, log, count, barrier_sync), name(__VA_ARGS__, 0, log, count, psync))
  static long barrier_sync[SHMEM_BARRIER_SYNC_SIZE];
  for (int i = 0; i < 2 * kMostPes; ++i) source[i] = 100 * index + i;
  dest[0] = -1;
  STEP(shmem_broadcast64, dest, source, 2, count - 1);
  CHECK(dest[0] == (index == count - 1 ? -1 : 100 * (count - 1)));
  STEP(shmem_fcollect64, dest, source, 2);
  CHECK(dest[2 * count - 1] == 100 * (count - 1) + 1);
  STEP(shmem_collect64, dest, source, index + 1);
  CHECK(dest[count * (count + 1) / 2 - 1] == 101 * (count - 1));
  STEP(shmem_alltoall64, dest, source, 2);
  CHECK(dest[2 * count - 1] == 100 * (count - 1) + 2 * index + 1);
  STEP(shmem_alltoalls64, dest, source, 3, 2, 1);
  CHECK(dest[3 * (count - 1)] == 100 * (count - 1) + 2 * index);

  mask[0] = (short)(1 << index);
  value[0] = index + 0.5;
  shmem_barrier(0, log, count, barrier_sync);
  shmem_short_or_to_all(masks, mask, 1, 0, log, count, short_work, psync);
  shmem_barrier(0, log, count, barrier_sync);
  shmem_double_sum_to_all(value, value, 1, 0, log, count, work, psync);
  CHECK(masks[0] == (1 << count) - 1 && value[0] == count * count / 2.0);
}

int main(void) {
  for (int i = 0; i < SHMEM_SYNC_SIZE; ++i) psync[i] = SHMEM_SYNC_VALUE;
  initialized[2] += initialized[0] - 7;
  start();
  transfers();
  memory();
  atomicsAndLocks();
  waitsAndContexts();
  collectives(0);
  if (size > 2) collectives(1);
  return finish();
}
