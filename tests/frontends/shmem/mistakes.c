/* Makes the mistake that its argument names, mostly on PE 1 while the others wait. */

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static long word;

static void exitSlowly(void) {
  sleep(1);
  puts("the handler has finished");
}

static void waitForInput(void) {
  int ends[2];
  CHECK(pipe(ends) == 0 && dup2(ends[0], STDIN_FILENO) >= 0);
  puts("a prompt");
  CHECK(getchar() == EOF);
}

static void putFromChild(void) {
  long* cell = shmem_calloc(1, sizeof *cell);
  int status = 0;
  if (fork() == 0) {
    *cell = 1;
    shmem_long_p(cell, 2, next);
    _exit(0);
  }
  CHECK(wait(&status) > 0 && WIFEXITED(status) && WEXITSTATUS(status) == 1);
  shmem_barrier_all();
  CHECK(*cell == 0);
}

/* Each fails on all PEs, and leaves `word` and the job as they were. */
static void scanWrongly(void) {
  long values[3] = {1, 2, 3};
  shmem_team_t gone, later;
  shmem_ctx_t context;
  CHECK(shmem_sum_inscan(SHMEM_TEAM_INVALID, &word, values, 1) != 0);
  CHECK(shmem_sum_inscan(SHMEM_TEAM_WORLD, &word, values, SIZE_MAX / 2) != 0);
  CHECK(shmem_long_sum_exscan(SHMEM_TEAM_WORLD, &word, NULL, 1) != 0);
  CHECK((me == 1 ? shmem_long_sum_exscan : shmem_long_sum_inscan)(SHMEM_TEAM_WORLD, &word, values, 1) != 0);
  CHECK(shmem_sum_inscan(SHMEM_TEAM_WORLD, values, values, me == 2 ? 3 : 2) != 0);
  CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, size, NULL, 0, &gone) == 0);
  shmem_team_destroy(gone);
  CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, size, NULL, 0, &later) == 0);
  CHECK(shmem_sum_exscan(gone, &word, values, 1) != 0 && shmem_team_ptr(gone, &word, me) == NULL);
  CHECK(shmem_team_create_ctx(gone, 0, &context) != 0 && context == SHMEM_CTX_INVALID);
  CHECK(word == 0 && shmem_sum_inscan(later, values, values, 3) == 0 && values[2] == 3 * (me + 1));
}

int main(int argc, char** argv) {
  const char* mistake = argv[argc - 1];
#define IS(name) (strcmp(mistake, name) == 0)
  long local = 0;
  shmem_team_t team;
  if (IS("early")) shmem_long_p(&word, 1, 0);
  if (IS("exit")) CHECK(atexit(exitSlowly) == 0);
  start();
  if (IS("reading") && me == 0) waitForInput();
  if (IS("full")) CHECK(shmem_malloc((size_t)1 << 40) == NULL && shmem_calloc(SIZE_MAX / 2, 4) == NULL);
  if (IS("sizes")) CHECK(shmem_malloc(8 + me) == NULL);
  if (IS("split")) CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 1, 1, size, NULL, 0, &team) != 0);
  if (IS("align")) CHECK(shmem_align(32 << 20, 8) == NULL && shmem_align(24, 8) == NULL);
  if (IS("scan")) scanWrongly();
  if (IS("scan_sizes")) shmem_sum_inscan(SHMEM_TEAM_WORLD, &local, &local, me == 1);
  if (IS("fork")) putFromChild();
  if (IS("free")) shmem_free(&word);
  if (IS("set")) shmem_barrier(0, 1, size, &word);
  if (IS("late")) shmem_finalize(), shmem_quiet();
  if (IS("unfinalized")) shmem_init();
  if (IS("unfinalized")) return shmem_long_p(&word, 1, next), 0;
  if (me == 1) {
    if (IS("address")) shmem_long_p(&local, 1, 0);
    if (IS("rank")) shmem_long_atomic_inc(&word, size);
    if (IS("context")) shmem_ctx_long_p(SHMEM_CTX_INVALID, &word, 1, 0);
    if (IS("stride")) shmem_long_ibput(&word, &local, 4, -4, 2, 2, 0);
    if (IS("blocks")) shmem_ibget64(&local, &word, 1, PTRDIFF_MAX, 1, 3, 0);
    if (IS("last_block")) shmem_long_ibput(&word, &local, 1L << 40, 1, 1, 2, 0);
    if (IS("signal")) shmem_signal_add((uint64_t*)&local, 1, 0);
    if (IS("quiet")) shmem_pe_quiet((int[]){0, -1}, 2);
    if (IS("no_pes")) shmem_pe_quiet(NULL, 1);
    if (IS("global_exit")) shmem_global_exit(7);
    if (IS("reading")) sleep(1);
    if (IS("global_success") || IS("reading")) shmem_global_exit(0);
    if (IS("exit")) return 3;
    if (IS("killed")) raise(SIGKILL);
    shmem_long_p(&word, 1, 0);
  }
  while (me == 0 && !shmem_long_test(&word, SHMEM_CMP_EQ, 1)) continue;
  return finish();
}
