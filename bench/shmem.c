/* Nanoseconds for OpenSHMEM's calls on the heap between two PEs, in the median of nine batches. It uses version 1.4
 * alone, so that any implementation runs it. */

#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { kBatches = 9, kMostBytes = 4 << 20 };
typedef enum { kPut, kGet, kAdd, kFetchAdd, kCompareSwap, kRoundTrip, kBarrier } Kind;

static char* remote;
static char* local;
static long* word;
static int me;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static int ascending(const void* left, const void* right) {
  return (*(const double*)left > *(const double*)right) - (*(const double*)left < *(const double*)right);
}

/* PE 1 takes part only where it must. */
static void call(Kind kind, size_t bytes, long done) {
  if (kind == kBarrier) shmem_barrier_all();
  if (kind == kRoundTrip) {
    if (me == 1) shmem_long_wait_until(word, SHMEM_CMP_GT, done);
    shmem_long_p(word, done + 1, 1 - me);
    if (me == 0) shmem_long_wait_until(word, SHMEM_CMP_GT, done);
  }
  if (me == 1) return;
  if (kind == kPut) shmem_putmem(remote, local, bytes, 1), shmem_quiet();
  if (kind == kGet) shmem_getmem(local, remote, bytes, 1);
  if (kind == kAdd) shmem_long_atomic_add(word, 1, 1);
  if (kind == kFetchAdd) shmem_long_atomic_fetch_add(word, 1, 1);
  if (kind == kCompareSwap) shmem_long_atomic_compare_swap(word, done, done + 1, 1);
}

static int isRight(Kind kind, size_t bytes, long calls) {
  if (kind == kPut) return me == 0 || (remote[0] == 'l' && remote[bytes - 1] == 'l' && remote[bytes] == 'r');
  if (kind == kGet) return me == 1 || (local[0] == 'r' && local[bytes - 1] == 'r' && local[bytes] == 'l');
  return me == 0 || kind == kBarrier || *word == calls;
}

static void measure(const char* name, Kind kind, size_t bytes) {
  const long calls = 20 + (20L << 20) / (long)(bytes + 1000);
  double times[kBatches];
  for (int batch = 0; batch < kBatches; ++batch) {
    memset(remote, 'r', bytes + 1), memset(local, 'l', bytes + 1), *word = 0;
    shmem_barrier_all();
    const double start = now();
    for (long done = 0; done < calls; ++done) call(kind, bytes, done);
    shmem_quiet();
    times[batch] = (now() - start) / (double)calls;
    shmem_barrier_all();
    if (!isRight(kind, bytes, calls)) fprintf(stderr, "%s is wrong\n", name), shmem_global_exit(1);
    shmem_barrier_all();
  }
  qsort(times, kBatches, sizeof *times, ascending);
  if (me == 0) printf(bytes > 0 ? "%1$s_%3$zuB %2$.1f\n" : "%1$s %2$.1f\n", name, times[kBatches / 2], bytes);
}

int main(void) {
  shmem_init();
  me = shmem_my_pe();
  remote = shmem_align(4096, kMostBytes + 1);
  word = shmem_align(4096, sizeof *word);
  local = aligned_alloc(4096, kMostBytes + 4096);
  if (shmem_n_pes() != 2 || remote == NULL || local == NULL) return fputs("it takes two PEs\n", stderr), 2;
  const size_t sizes[] = {8, 1 << 10, 64 << 10, kMostBytes};
  for (size_t index = 0; index < sizeof sizes / sizeof *sizes; ++index) {
    measure("put", kPut, sizes[index]);
    measure("get", kGet, sizes[index]);
  }
  measure("add", kAdd, 0);
  measure("fetch_add", kFetchAdd, 0);
  measure("compare_swap", kCompareSwap, 0);
  measure("round_trip", kRoundTrip, 0);
  measure("barrier", kBarrier, 0);
  free(local);
  shmem_finalize();
  return 0;
}
