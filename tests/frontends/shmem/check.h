#ifndef CHECK_H
#define CHECK_H

#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__LINE__, #condition))

static int me, size, next, before;

static void fail(int line, const char* condition) {
  fprintf(stderr, "PE %d, line %d: %s is false\n", me, line, condition);
  exit(2);
}

static void start(void) {
  shmem_init();
  me = shmem_my_pe();
  size = shmem_n_pes();
  next = (me + 1) % size;
  before = (me + size - 1) % size;
}

static int finish(void) {
  shmem_barrier_all();
  printf("PE %d of %d passed\n", me, size);
  fflush(stdout);
  shmem_finalize();
  return 0;
}

#endif
