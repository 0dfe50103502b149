// A rocSHMEM program. A GPU's compiler makes a kernel of it, and any other a CPU program.

#include <cstring>
#include <rocshmem/rocshmem.hpp>

#if WEFT_COMPILES_KERNELS
#include <weft/cuda/check.hpp>
#define KERNEL __global__
#else
#define KERNEL
#endif

using namespace rocshmem;

constexpr int kCount = 500;

struct Shared {
  float outbox[kCount];
  float inboxes[3][kCount];
  uint64_t signal;
  int counter;
  long flag;
  int wrong;
};

KERNEL void exchange(Shared* shared, int offset) {
  const int thread = static_cast<int>(weft::detail::threadInBlock());
  const int threads = static_cast<int>(weft::detail::threadsInBlock());
  const int me = rocshmem_my_pe();
  const int next = (me + 1) % rocshmem_n_pes() + offset;
  const auto expect = [&](bool isRight) { isRight ? void() : rocshmem_int_atomic_inc(&shared->wrong, me); };
  rocshmem_ctx_t ctx;
  rocshmem_wg_ctx_create(ROCSHMEM_CTX_WG_PRIVATE, &ctx);

  for (int i = thread; i < kCount; i += threads) shared->outbox[i] = static_cast<float>(1000 * next + i);
  rocshmem_ctx_float_put_signal_wg(ctx, shared->inboxes[0], shared->outbox, kCount, &shared->signal, 1,
                                   ROCSHMEM_SIGNAL_ADD, next);
  rocshmem_signal_wait_until_wg(&shared->signal, ROCSHMEM_CMP_EQ, 1);
  expect(shared->inboxes[0][kCount - 1 - thread] == static_cast<float>(1000 * me + kCount - 1 - thread));

  if (thread < static_cast<int>(weft::detail::kWarpLanes)) {
    rocshmem_putmem_nbi_wave(shared->inboxes[1], shared->outbox, sizeof shared->outbox, next);
  }
  if (thread < 8) rocshmem_ctx_int_atomic_add(ctx, &shared->counter, 1 + 7 / threads, next);
  rocshmem_wg_ctx_destroy(&ctx);
  rocshmem_barrier_all_wg();
  rocshmem_float_get_wg(shared->inboxes[2], shared->inboxes[1], kCount, next);
  expect(shared->inboxes[2][thread] == shared->outbox[thread] && shared->counter == 8);

  rocshmem_sync_all_wg();
  if (thread > 0) return;
  rocshmem_long_p(&shared->flag, -5, next);
  rocshmem_long_wait_until(&shared->flag, ROCSHMEM_CMP_LT, 0);
  rocshmem_quiet();
  expect(rocshmem_long_g(&shared->flag, next) == -5 &&
         rocshmem_int_atomic_compare_swap(&shared->counter, 8, 0, next) == 8);
}

/// Returns how many checks have failed.
int launch(Shared* shared, int offset) {
  int wrong = 0;
#if WEFT_COMPILES_KERNELS
  exchange<<<1, 128>>>(shared, offset);
  // A copy that waited for the kernel would hold up the proxy.
  if (cudaGetLastError() != cudaSuccess || cudaStreamSynchronize(nullptr) != cudaSuccess) return 1;
  if (cudaMemcpy(&wrong, &shared->wrong, sizeof wrong, cudaMemcpyDeviceToHost) != cudaSuccess) return 1;
#else
  exchange(shared, offset);
  wrong = shared->wrong;
#endif
  return wrong;
}

/// The argument names a mistake to make.
int main(int argc, char** argv) {
  const auto is = [&](const char* mistake) { return std::strcmp(argv[argc - 1], mistake) == 0; };
  if (is("early")) rocshmem_malloc(8);
  for (int twice = 0; twice < 2; ++twice) {
    rocshmem_init();
    if (is("full") && rocshmem_malloc(size_t{1} << 40U) != nullptr) return 1;
    auto* shared = static_cast<Shared*>(rocshmem_malloc(sizeof(Shared)));
    const int wrong = launch(shared, is("rank") ? 100 : 0);
    rocshmem_barrier_all();
    if (wrong > 0) return 1;
    if (twice == 1) std::printf("PE %d of %d passed\n", rocshmem_my_pe(), rocshmem_n_pes());
    rocshmem_free(shared);
    rocshmem_finalize();
  }
  return 0;
}
