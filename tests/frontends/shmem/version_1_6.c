/* What OpenSHMEM 1.6 added. For 1 to 8 PEs, with a heap of 16 MiB or more. */

#include <complex.h>
#include <pshmem.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "check.h"

static int signalsAdded;

/* As a profiler would. In C11 the name is a macro too. */
void shmem_signal_add(uint64_t* sig_addr, uint64_t signal, int pe) {
  ++signalsAdded;
  pshmem_signal_add(sig_addr, signal, pe);
}

static int isInitialized(void) {
  int initialized = -1;
  shmem_query_initialized(&initialized);
  return initialized;
}

/* 2 + 3 + ..., of that many terms. */
static int sumOf(int terms) { return terms * (terms + 3) / 2; }

#define SCAN(T, unit)                                                                           \
  do {                                                                                          \
    static T own, sum;                                                                          \
    own = (T)((index + 2) * (unit));                                                            \
    CHECK(shmem_sum_inscan(team, &sum, &own, 1) == 0 && sum == (T)(sumOf(index + 1) * (unit))); \
    CHECK(shmem_sum_exscan(team, &own, &own, 1) == 0 && own == (T)(sumOf(index) * (unit)));     \
  } while (0)

static void scans(shmem_team_t team) {
  enum { kMost = 50001 };
  static long source[kMost], dest[kMost + 1];
  const int index = shmem_team_my_pe(team);
  const int counts[] = {0, 2, 7, kMost};
  for (size_t round = 0; round < sizeof counts / sizeof *counts; ++round) {
    const int count = counts[round];
    for (int i = 0; i < count; ++i) source[i] = (index + 2L) * (i + 1);
    dest[count] = -1;
    CHECK(shmem_long_sum_exscan(team, dest, source, count) == 0 && dest[count] == -1);
    CHECK(shmem_long_sum_inscan(team, source, source, count) == 0);
    for (long i = 0; i < count; ++i)
      CHECK(dest[i] == sumOf(index) * (i + 1) && source[i] == sumOf(index + 1) * (i + 1));
  }
  SCAN(unsigned char, 100); /* It wraps around. */
  SCAN(short, -3);
  SCAN(float, 0.5);
  SCAN(long double, 0.25);
  SCAN(double complex, 1 + 2 * I);
}

/* What `blocks` has at that place of the receiver: blocks of `length` with gaps of 3, from a source with gaps of 1. */
static int expected(int place, int length, int count, int from) {
  const int block = place / (length + 3), offset = place % (length + 3);
  return block < count && offset < length ? 1000 * (from + 1) + block * (length + 1) + offset : 0;
}

static void blocks(int length) {
  enum { kCount = 5, kRoom = 600 };
  static int global[kRoom];
  int local[kRoom] = {0};
  int* source = shmem_malloc(sizeof local);
  int* dest = shmem_calloc(1, sizeof local);
  memset(global, 0, sizeof global);
  for (int i = 0; i < kRoom; ++i) source[i] = 1000 * (me + 1) + i;
  shmem_barrier_all();

  shmem_ibget(local, source, length + 3, length + 1, length, kCount, before);
  shmem_ibget32(dest, source, length + 3, length + 1, length, kCount, next);
  for (int i = 0; i < kRoom; ++i) CHECK(dest[i] == expected(i, length, kCount, next));
  for (int i = 0; i < kRoom; ++i) CHECK(local[i] == expected(i, length, kCount, before));
  shmem_barrier_all();

  shmem_ibput(global, source, length + 3, length + 1, length, kCount, next);
  memset(source, 0, sizeof local); /* The call has returned, so the source is free. */
  shmem_ibput(global, source, 1, 1, 0, kCount, next);
  shmem_ibput(global, source, 1, 1, 1, 0, next);
  shmem_barrier_all();
  for (int i = 0; i < kRoom; ++i) CHECK(global[i] == expected(i, length, kCount, before));
  shmem_free(dest);
  shmem_free(source);
}

static void wideBlocks(void) {
  static uint64_t dest[8];
  const uint64_t source[4] = {1, 2, 3, 4};
  shmem_ibput128(dest, source, 2, 1, 1, 2, next);
  shmem_barrier_all();
  CHECK(memcmp(dest, (uint64_t[8]){1, 2, 0, 0, 3, 4}, sizeof dest) == 0);
}

static void signals(void) {
  static uint64_t total, latest;
  for (int pe = 0; pe < size; ++pe) shmem_signal_add(&total, me + 2, pe);
  CHECK(shmem_signal_wait_until(&total, SHMEM_CMP_GE, sumOf(size)) == (uint64_t)sumOf(size) && signalsAdded == size);
  latest = 1;
  shmem_barrier_all();
  shmem_signal_set(&latest, 70 + me, next);
  CHECK(shmem_signal_wait_until(&latest, SHMEM_CMP_NE, 1) == 70U + before);
}

/* A sync completes nothing, so only the quiet can have brought the data. */
static void quietForSome(void) {
  enum { kCount = 100000 };
  long* values = shmem_malloc(3 * sizeof(long) * kCount);
  long *arrived = values + kCount, *fetched = arrived + kCount;
  for (int i = 0; i < kCount; ++i) values[i] = me + i;
  shmem_barrier_all();
  shmem_get_nbi(fetched, values, kCount, before);
  shmem_put_nbi(arrived, values, kCount, next);
  shmem_pe_quiet(NULL, 0);
  shmem_pe_quiet((int[]){next, before}, 2);
  for (int i = kCount - 1; i >= 0; --i) CHECK(fetched[i] == before + i);
  shmem_sync_all();
  CHECK(memcmp(arrived, fetched, sizeof(long) * kCount) == 0);
  shmem_free(values);
}

/* The team has the PEs in reverse, so each call must translate its numbers. */
static void onTeam(void) {
  static uint64_t total, latest;
  static short pairs[4];
  const short given[] = {(short)(me + 1), 9};
  short fetched[2] = {0};
  shmem_team_t team;
  shmem_ctx_t context;
  CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, size - 1, -1, size, NULL, 0, &team) == 0);
  CHECK(shmem_team_create_ctx(team, 0, &context) == 0);
  const int target = size - 1 - next;
  const shmem_ctx_session_config_t config = {.total_ops = 3};
  shmem_ctx_session_start(context, SHMEM_CTX_SESSION_BATCH, &config, SHMEM_CTX_SESSION_TOTAL_OPS);
  shmem_ibput(context, pairs, given, 3, 1, 1, 2, target);
  shmem_signal_add(context, &total, me + 1, target);
  shmem_signal_set(context, &latest, me + 5, target);
  shmem_ctx_session_stop(context);
  shmem_ctx_pe_quiet(context, &target, 1);
  shmem_ctx_pe_quiet(SHMEM_CTX_INVALID, &target, 1);
  shmem_sync(team);
  CHECK(pairs[0] == before + 1 && pairs[3] == 9 && total == before + 1U && latest == before + 5U);
  shmem_ibget(context, fetched, pairs, 1, 3, 1, 2, target);
  CHECK(memcmp(fetched, given, sizeof given) == 0);

  for (int pe = 0; pe < size; ++pe) CHECK(shmem_team_ptr(team, pairs, size - 1 - pe) == shmem_ptr(pairs, pe));
  CHECK(shmem_team_ptr(team, pairs, size - 1 - me) == pairs && shmem_team_ptr(team, pairs, size) == NULL);
  CHECK(shmem_team_ptr(SHMEM_TEAM_INVALID, pairs, 0) == NULL && shmem_team_ptr(team, fetched, 0) == NULL);
  scans(team);
  shmem_team_destroy(team);
}

static void alignments(void) {
  for (size_t alignment = 4 << 20; alignment <= 16 << 20; alignment *= 2) {
    int* value = shmem_align(alignment, sizeof *value);
    CHECK(value != NULL && (uintptr_t)value % alignment == 0);
    shmem_p(value, me + 1, next);
    shmem_barrier_all();
    CHECK(*value == before + 1);
    shmem_free(value);
  }
}

/* An inner finalize is a barrier, and ends nothing. */
static void nest(void) {
  int provided = 0;
  CHECK(shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided) == 0 && provided == SHMEM_THREAD_MULTIPLE);
  int* value = shmem_calloc(1, sizeof *value);
  if (me == 0) usleep(20000);
  shmem_p(value, me + 1, next);
  shmem_finalize();
  CHECK(isInitialized() && *value == before + 1 && shmem_g(value, next) == me + 1);
  shmem_free(value);
}

static void restart(void) {
  static int rounds;
  for (int round = 1; round <= 2; ++round) {
    CHECK(shmem_malloc(12 << 20) != NULL); /* Only the finalize frees it. */
    shmem_atomic_inc(&rounds, next);
    shmem_finalize();
    CHECK(!isInitialized() && rounds == round);
    start();
    CHECK(isInitialized());
  }
}

static void* idle(void* unused) { return pause(), unused; }

/* With an argument it has a second thread from the start, so peers cannot map its global variables. */
int main(int argc, char** argv) {
  pthread_t other;
  int major, minor;
  if (argc > 1 && argv[1] != NULL) pthread_create(&other, NULL, idle, NULL);
  CHECK(!isInitialized());
  start();
  shmem_info_get_version(&major, &minor);
  CHECK(major == 1 && minor == 6 && SHMEM_MINOR_VERSION == 6);
  nest();
  restart();
  alignments();
  scans(SHMEM_TEAM_WORLD);
  blocks(1);
  blocks(100);
  wideBlocks();
  signals();
  quietForSome();
  onTeam();
  return finish();
}
