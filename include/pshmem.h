#ifndef WEFT_PSHMEM_H
#define WEFT_PSHMEM_H

/* OpenSHMEM's profiling interface: a tool defines shmem_NAME, and calls pshmem_NAME. */

#include <shmem.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define WEFT_PSHMEM_DECLARE(RESULT, NAME, PARAMETERS, ...) __extension__ RESULT pshmem_##NAME PARAMETERS;
#define WEFT_PSHMEM_DECLARE_WITH_CONTEXT(RESULT, NAME, PARAMETERS, ...) \
  RESULT pshmem_ctx_##NAME(shmem_ctx_t ctx, WEFT_SHMEM_UNPACK PARAMETERS);
WEFT_SHMEM_FUNCTIONS(WEFT_PSHMEM_DECLARE, WEFT_PSHMEM_DECLARE_WITH_CONTEXT)
#if !defined(__cplusplus) && defined(__STDC_VERSION__) && __STDC_VERSION__ >= 201112L
_Noreturn void pshmem_global_exit(int status);
#endif

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
