/* What OpenSHMEM 1.5 added, and what Weft promises besides. For 2 to 8 PEs. */

#include <complex.h>
#include <pshmem.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { kMostPes = 8, kThreads = 3 };

static int fences;
static char untouched[1 << 30];

/* As a profiler would. */
void shmem_fence(void) {
  ++fences;
  pshmem_fence();
}

static void signals(void) {
  static uint64_t arrived, latest;
  static double rows[kMostPes][100];
  double row[100];
  for (int i = 0; i < 100; ++i) row[i] = me + i;
  for (int pe = 0; pe < size; ++pe) shmem_put_signal(rows[me], row, 100, &arrived, 2, SHMEM_SIGNAL_ADD, pe);
  CHECK(shmem_signal_wait_until(&arrived, SHMEM_CMP_GE, 2 * size) == 2U * size);
  for (int pe = 0; pe < size; ++pe) CHECK(rows[pe][99] == pe + 99);
  shmem_putmem_signal_nbi(NULL, NULL, 0, &latest, 70 + me, SHMEM_SIGNAL_SET, next);
  shmem_barrier_all();
  CHECK(shmem_signal_fetch(&latest) == 70U + before);
}

static void sets(void) {
  int* flags = shmem_malloc_with_hints(size * sizeof(int), SHMEM_MALLOC_ATOMICS_REMOTE);
  int status[kMostPes] = {0};
  int wanted[kMostPes];
  size_t indices[kMostPes];
  CHECK(shmem_test_any(flags, size, NULL, SHMEM_CMP_NE, 0) == SIZE_MAX &&
        !shmem_test_all(flags, size, NULL, SHMEM_CMP_GT, 0));
  shmem_sync_all();
  for (int pe = 0; pe < size; ++pe) shmem_atomic_set(flags + me, me + 1, pe), wanted[pe] = pe + 1;
  for (int seen = 0; seen < size; ++seen) {
    const size_t index = shmem_wait_until_any(flags, size, status, SHMEM_CMP_NE, 0);
    CHECK(index < (size_t)size && status[index]++ == 0);
  }
  CHECK(shmem_wait_until_any(flags, size, status, SHMEM_CMP_NE, 0) == SIZE_MAX);
  shmem_wait_until_all_vector(flags, size, NULL, SHMEM_CMP_EQ, wanted);
  CHECK(shmem_wait_until_some(flags, size, indices, NULL, SHMEM_CMP_GT, 1) == size - 1U && indices[0] == 1);
  unsigned found = 0;
  for (int i = 0; i < 200; ++i) {
    found |= 1U << shmem_test_any(flags, size, NULL, SHMEM_CMP_NE, 0);
    for (int other = 1; other < size; ++other) shmem_test_any(flags, 1, NULL, SHMEM_CMP_NE, 0);
  }
  CHECK(found == (1U << size) - 1);

  int fetched = 0;
  shmem_barrier_all();
  shmem_atomic_fetch_add_nbi(&fetched, flags, 10, next);
  shmem_quiet();
  CHECK(fetched == 1);
  /* Open MPI 4.1 gets the bitwise ones wrong that fetch. */
  CHECK(shmem_atomic_fetch_xor(flags, 3, next) == 11 && shmem_atomic_fetch_or(flags, 5, next) == 8);
  CHECK(shmem_atomic_fetch_and(flags, 6, next) == 13 && shmem_atomic_fetch(flags, next) == 4);
  shmem_free(flags);
}

static void collectives(shmem_team_t team) {
  static long source[kMostPes], dest[kMostPes * kMostPes];
  static uint16_t masks[11];
  static double complex turn;
  static long double extreme;
  const int count = shmem_team_n_pes(team);
  const int index = shmem_team_my_pe(team);
  for (int i = 0; i < kMostPes; ++i) source[i] = 10 * index + i;
  CHECK(shmem_broadcast(team, dest, source, 2, count - 1) == 0 && dest[1] == 10 * (count - 1) + 1);
  CHECK(shmem_collect(team, dest, source, index) == 0 && (count == 1 || dest[0] == 10));
  CHECK(shmem_fcollectmem(team, dest, source, sizeof(long)) == 0 && dest[count - 1] == 10 * (count - 1));
  CHECK(shmem_alltoall(team, dest, source, 1) == 0 && dest[count - 1] == 10 * (count - 1) + index);
  CHECK(shmem_max_reduce(team, dest, source, 2) == 0 && dest[1] == 10 * (count - 1) + 1);

  for (int i = 0; i < 11; ++i) masks[i] = (uint16_t)(1 << index | 1 << (i % 2 + 14));
  CHECK(shmem_xor_reduce(team, masks, masks, 11) == 0);
  for (int i = 0; i < 11; ++i) CHECK(masks[i] == (((1 << count) - 1) | (count % 2) << (i % 2 + 14)));
  turn = 2 * I;
  extreme = -index;
  CHECK(shmem_prod_reduce(team, &turn, &turn, 1) == 0 && cabs(turn) == 1 << count && (creal(turn) == 0) == count % 2);
  /* A fused multiply-add would round only one of the two squares in the real part. */
  turn = index < 2 ? (1 + 0x1p-30) * (1 + I) : 1;
  CHECK(shmem_prod_reduce(team, &turn, &turn, 1) == 0 && (count == 1 || creal(turn) == 0));
  CHECK(shmem_min_reduce(team, &extreme, &extreme, 1) == 0 && extreme == 1 - count);
  CHECK(shmem_sync(team) == 0);
}

static void teams(void) {
  shmem_team_t odd, row, column, named;
  shmem_team_config_t config = {3};
  CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 1, 2, size / 2, &config, SHMEM_TEAM_NUM_CONTEXTS, &odd) == 0);
  CHECK((odd == SHMEM_TEAM_INVALID) == (me % 2 == 0) && shmem_team_my_pe(odd) == (me % 2 ? me / 2 : -1));
  if (odd != SHMEM_TEAM_INVALID) {
    static int from;
    shmem_ctx_t context;
    config.num_contexts = 0;
    CHECK(shmem_team_get_config(odd, SHMEM_TEAM_NUM_CONTEXTS, &config) == 0 && config.num_contexts == 3);
    CHECK(shmem_team_translate_pe(odd, 0, SHMEM_TEAM_WORLD) == 1 &&
          shmem_team_translate_pe(SHMEM_TEAM_WORLD, 0, odd) == -1);
    CHECK(shmem_team_create_ctx(odd, 0, &context) == 0 && shmem_ctx_get_team(context, &named) == 0 && named == odd);
    shmem_atomic_add(context, &from, me, 0);
    shmem_ctx_quiet(context);
    collectives(odd);
    CHECK(from == (me == 1 ? size / 2 * (size / 2) : 0));
  }
  shmem_team_destroy(odd);

  CHECK(shmem_team_split_2d(SHMEM_TEAM_WORLD, 2, NULL, 0, &row, NULL, 0, &column) == 0);
  CHECK(shmem_team_my_pe(row) == me % 2 && shmem_team_my_pe(column) == me / 2);
  collectives(column);
  collectives(SHMEM_TEAM_WORLD);
  int* word = shmem_malloc(sizeof(int));
  for (int pe = 0; pe < size; ++pe) {
    CHECK((shmem_team_translate_pe(SHMEM_TEAM_WORLD, pe, SHMEM_TEAM_SHARED) >= 0) == (shmem_ptr(word, pe) != NULL));
  }
}

static void* countUp(void* counter) {
  for (int i = 0; i < 50; ++i) shmem_long_atomic_inc(counter, next);
  shmem_quiet();
  return NULL;
}

static void threadsAndChildren(void) {
  static long counter;
  pthread_t threads[kThreads];
  for (int i = 0; i < kThreads; ++i) pthread_create(threads + i, NULL, countUp, &counter);
  for (int i = 0; i < kThreads; ++i) pthread_join(threads[i], NULL);
  shmem_char_p(untouched + sizeof untouched - 1, 'x', next);
  shmem_barrier_all();

  int status = 0;
  if (fork() == 0) exit(counter-- == 50 * kThreads && untouched[sizeof untouched - 1] == 'x' ? 0 : 1);
  CHECK(wait(&status) > 0 && status == 0 && counter == 50 * kThreads);
}

static void* idle(void* unused) { return pause(), unused; }

/* With an argument it has a second thread from the start, so peers cannot map its global variables. */
int main(int argc, char** argv) {
  pthread_t other;
  char name[SHMEM_MAX_NAME_LEN];
  int major, minor;
  if (argc > 1 && argv[1] != NULL) pthread_create(&other, NULL, idle, NULL);
  start();
  shmem_info_get_name(name);
  shmem_info_get_version(&major, &minor);
  CHECK(strcmp(name, "Weft") == 0 && major == 1 && minor >= 5);
  CHECK((shmem_ptr(&fences, next) != NULL) ==
        (argc == 1 && shmem_team_translate_pe(SHMEM_TEAM_WORLD, next, SHMEM_TEAM_SHARED) >= 0));
  shmem_fence();
  CHECK(fences == 1);
  signals();
  sets();
  teams();
  threadsAndChildren();
  return finish();
}
