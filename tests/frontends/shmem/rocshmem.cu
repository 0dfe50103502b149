// A rocSHMEM program that calls no MPI. A GPU's compiler makes kernels of it, and any other a CPU program.

#include <rocshmem/rocshmem.hpp>

#include "hip_shim.hpp"

using namespace rocshmem;

constexpr int kThreads = 1024;
constexpr int kCount = 1500;
constexpr int kMostPes = 4;
constexpr int kTeams = 4;
constexpr int kEach = 70;        // What a PE gives to another in a collective.
constexpr int kLarge = 300'001;  // More integers than the host stages at once.

struct TeamData {
  int source[kMostPes * kEach];
  int dest[kMostPes * kEach];
  double real[kEach];
  double realResult[kEach];
  size_t counts[2][kMostPes];
  size_t offsets[2][kMostPes];
  long fromBefore;
};

struct Symmetric {
  float outbox[kCount];
  float inboxes[3][kCount];
  uint64_t signal;
  int counter;
  long flag;
  float level;
  TeamData teams[kTeams];
  int wrongLine;

  int large[2][kLarge];
  uint64_t streamSignal;
  uint64_t bits;
  long release;
  long total;
  double real;
  short marks[4];
  short small[2];
  char letter;
};

struct TeamList {
  rocshmem_team_t of[kTeams];
};

#define EXPECT(...) \
  if (!(__VA_ARGS__)) all->wrongLine = __LINE__

__global__ void exchange(Symmetric* all, int offset) {
  const int thread = threadIdx.x;
  const int threads = blockDim.x;
  const int me = rocshmem_my_pe();
  const int next = (me + 1) % rocshmem_n_pes() + offset;
  __shared__ rocshmem_ctx_t ctx;
  int provided = 0;
  rocshmem_wg_init_thread(ROCSHMEM_THREAD_SINGLE, &provided);
  rocshmem_wg_ctx_create(ROCSHMEM_CTX_WG_PRIVATE, &ctx);
  EXPECT(provided == ROCSHMEM_THREAD_MULTIPLE && ctx != ROCSHMEM_CTX_INVALID);
  EXPECT(ctx.team_opaque == ROCSHMEM_CTX_DEFAULT.team_opaque);

  for (int i = thread; i < kCount; i += threads) all->outbox[i] = static_cast<float>(10000 * next + i);
  rocshmem_ctx_float_put_signal_wg(ctx, all->inboxes[0], all->outbox, kCount, &all->signal, 1, ROCSHMEM_SIGNAL_ADD,
                                   next);
  rocshmem_signal_wait_until_wg(&all->signal, ROCSHMEM_CMP_EQ, 1);
  EXPECT(all->inboxes[0][kCount - 1 - thread] == static_cast<float>(10000 * me + kCount - 1 - thread));

  if (thread < warpSize) rocshmem_putmem_nbi_wave(all->inboxes[1], all->outbox, sizeof all->outbox, next);
  if (thread < 8) rocshmem_ctx_int_atomic_add(ctx, &all->counter, 1 + 7 / threads, next);
  rocshmem_wg_ctx_destroy(&ctx);
  rocshmem_barrier_all_wg();
  rocshmem_float_get_wg(all->inboxes[2], all->inboxes[1], kCount, next);
  EXPECT(all->inboxes[2][thread] == all->outbox[thread] && all->counter == 8);

  rocshmem_barrier_wg();
  if (thread > 0) return;
  rocshmem_long_p(&all->flag, -5, next);
  rocshmem_float_p(&all->level, -0.5F, next);
  rocshmem_threadfence_system();
  rocshmem_long_wait_until_all_vector(&all->flag, 1, nullptr, ROCSHMEM_CMP_LT, 0);
  rocshmem_float_wait_until(&all->level, ROCSHMEM_CMP_LT, -0.25F);
  rocshmem_pe_quiet(&next, 1);
  EXPECT(rocshmem_long_g(&all->flag, next) == -5 && rocshmem_int_atomic_compare_swap(&all->counter, 8, 0, next) == 8);
}

/// Each block has a team of its own.
__global__ void collectives(Symmetric* all, TeamList teams) {
  rocshmem_team_t team = teams.of[blockIdx.x];
  TeamData& data = all->teams[blockIdx.x];
  const int thread = threadIdx.x;
  const int threads = blockDim.x;
  __shared__ rocshmem_ctx_t ctx;
  if (rocshmem_wg_team_create_ctx(team, 0, &ctx) != 0) {
    EXPECT(team == ROCSHMEM_TEAM_INVALID && ctx == ROCSHMEM_CTX_INVALID && rocshmem_team_my_pe(team) == -1);
    return;
  }
  const int me = rocshmem_ctx_my_pe(ctx);
  const int size = rocshmem_ctx_n_pes(ctx);
  EXPECT(rocshmem_team_translate_pe(team, me, ROCSHMEM_TEAM_WORLD) == rocshmem_my_pe());
  for (int i = thread; i < size * kEach; i += threads) {
    data.source[i] = 1000 * me + i;
    data.dest[i] = -1;
  }
  for (int i = thread; i < kEach; i += threads) data.real[i] = me + 0.5 * i;
  if (thread == 0) rocshmem_ctx_long_p(ctx, &data.fromBefore, me, (me + 1) % size);
  rocshmem_ctx_barrier_wg(ctx, team);
  EXPECT(data.fromBefore == (me + size - 1) % size);

  rocshmem_ctx_int_broadcast_wg(ctx, team, data.dest, data.source, kEach, size - 1);
  for (int i = thread; i < kEach; i += threads) EXPECT(data.dest[i] == (me == size - 1 ? -1 : 1000 * (size - 1) + i));
  rocshmem_ctx_wg_team_sync(ctx, team);
  rocshmem_ctx_int_wg_fcollect(ctx, team, data.dest, data.source, kEach);
  for (int i = thread; i < size * kEach; i += threads) EXPECT(data.dest[i] == 1000 * (i / kEach) + i % kEach);
  rocshmem_ctx_sync_wg(ctx, team);
  rocshmem_int_alltoall_wg(team, data.dest, data.source, kEach);
  for (int i = thread; i < size * kEach; i += threads)
    EXPECT(data.dest[i] == 1000 * (i / kEach) + me * kEach + i % kEach);

  // Each PE sends p + 1 elements to PE p.
  for (int peer = thread; peer < size; peer += threads) {
    data.counts[0][peer] = me + 1;
    data.counts[1][peer] = peer + 1;
    data.offsets[0][peer] = peer * (me + 1);
    data.offsets[1][peer] = 10 * peer;
  }
  rocshmem_wg_team_sync(team);
  rocshmem_int_alltoallv_wg(team, data.dest, data.counts[0], data.offsets[0], data.source, data.counts[1],
                            data.offsets[1]);
  for (int i = thread; i < size * (me + 1); i += threads)
    EXPECT(data.dest[i] == 1000 * (i / (me + 1)) + 10 * me + i % (me + 1));

  __syncthreads();
  if (thread < warpSize) rocshmem_ctx_barrier_wave(ctx, team);
  if (thread == 0) rocshmem_ctx_sync(ctx, team);
  __syncthreads();
  EXPECT(rocshmem_ctx_int_sum_wg_reduce(ctx, team, data.dest, data.source, kEach) == ROCSHMEM_SUCCESS);
  EXPECT(rocshmem_ctx_double_max_reduce_wg(ctx, team, data.realResult, data.real, kEach) == ROCSHMEM_SUCCESS);
  for (int i = thread; i < kEach; i += threads)
    EXPECT(data.dest[i] == 500 * size * (size - 1) + size * i && data.realResult[i] == size - 1 + 0.5 * i);
  rocshmem_wg_ctx_destroy(&ctx);
}

__global__ void awaitRelease(Symmetric* all) {
  if (threadIdx.x == 0) rocshmem_long_wait_until(&all->release, ROCSHMEM_CMP_EQ, 1);
}

__global__ void broadcastOn(Symmetric* all, rocshmem_team_t team, int count) {
  rocshmem_ctx_int_wg_broadcast(ROCSHMEM_CTX_DEFAULT, team, all->teams[0].dest, all->teams[0].source, count, 0);
}

namespace {

int me, pes, next, before;

template <class T>
std::vector<T> download(const T* memory, size_t count) {
  std::vector<T> values(count);
  CHECK_HIP(hipMemcpy(values.data(), memory, count * sizeof(T), hipMemcpyDefault));
  return values;
}

std::vector<int> counting(int first, int count, int step = 1) {
  std::vector<int> values(count);
  for (int i = 0; i < count; ++i) values[i] = first + i * step;
  return values;
}

void finishKernels(Symmetric* all, hipStream_t stream = nullptr) {
  CHECK_HIP(hipGetLastError());
  CHECK_HIP(hipStreamSynchronize(stream));  // A copy that waited for the kernel would hold up the proxy.
  rocshmem_barrier_all();
  const int wrongLine = download(&all->wrongLine, 1)[0];
  checkLine(wrongLine == 0, wrongLine, "a kernel's condition");
}

rocshmem_team_t split(int start, int stride, int size) {
  rocshmem_team_t team = ROCSHMEM_TEAM_WORLD;
  const rocshmem_team_config_t config{1};
  CHECK(rocshmem_team_split_strided(ROCSHMEM_TEAM_WORLD, start, stride, size, &config, ROCSHMEM_TEAM_NUM_CONTEXTS,
                                    &team) == ROCSHMEM_SUCCESS);
  return team;
}

void checkTeams(Symmetric* all) {
  rocshmem_team_t reversed = split(pes - 1, -1, pes);
  rocshmem_team_t even = split(0, 2, (pes + 1) / 2);
  CHECK(rocshmem_team_my_pe(reversed) == pes - 1 - me && rocshmem_team_n_pes(reversed) == pes);
  CHECK(rocshmem_team_my_pe(even) == (me % 2 == 0 ? me / 2 : -1) && (even == ROCSHMEM_TEAM_INVALID) == (me % 2 == 1));
  CHECK(rocshmem_team_translate_pe(reversed, pes - 2, even) == -1);
  for (int pe = 0; pe < pes; ++pe) {
    const bool isShared = rocshmem_team_translate_pe(ROCSHMEM_TEAM_WORLD, pe, ROCSHMEM_TEAM_SHARED) >= 0;
    CHECK(isShared == (rocshmem_ptr(all, pe) != nullptr));
  }
  const TeamList teams{{ROCSHMEM_TEAM_WORLD, reversed, even, ROCSHMEM_TEAM_SHARED}};
  hipLaunchKernelGGL(collectives, kTeams, kThreads, 0, nullptr, all, teams);
  finishKernels(all);

  rocshmem_team_t row = ROCSHMEM_TEAM_INVALID;
  rocshmem_team_t column = ROCSHMEM_TEAM_INVALID;
  CHECK(rocshmem_team_split_2d(ROCSHMEM_TEAM_WORLD, 2, nullptr, 0, &row, nullptr, 0, &column) == ROCSHMEM_SUCCESS);
  CHECK(rocshmem_team_my_pe(row) == me % 2 && rocshmem_team_my_pe(column) == me / 2);

  // The host's collectives.
  TeamData* data = all->teams;
  rocshmem_int_put(data->source, counting(100 * me, kEach).data(), kEach, me);
  rocshmem_barrier_all();
  rocshmem_ctx_int_broadcast(ROCSHMEM_CTX_DEFAULT, reversed, data->dest, data->source, kEach, 0);
  CHECK(me == pes - 1 || download(data->dest, kEach) == counting(100 * (pes - 1), kEach));
  rocshmem_sync_all();
  if (me % 2 == 0) {
    rocshmem_ctx_int_broadcast(ROCSHMEM_CTX_DEFAULT, data->dest, data->source, kEach, 0, 0, 1, (pes + 1) / 2, nullptr);
    CHECK(me == 0 || download(data->dest, kEach) == counting(0, kEach));
  }
  rocshmem_short_p(all->small, static_cast<short>(1 << me), me);
  rocshmem_sync_all();
  CHECK(rocshmem_ctx_short_xor_reduce(ROCSHMEM_CTX_DEFAULT, reversed, all->small + 1, all->small, 1) == 0);
  CHECK(rocshmem_short_g(all->small + 1, me) == (1 << pes) - 1);

  for (rocshmem_team_t team : {reversed, even, row, column, ROCSHMEM_TEAM_WORLD}) rocshmem_team_destroy(team);
  CHECK(rocshmem_team_n_pes(reversed) == -1 && rocshmem_team_n_pes(ROCSHMEM_TEAM_WORLD) == pes);
}

void checkHostTransfers(Symmetric* all, int* onGpu) {
  rocshmem_ctx_t ctx = ROCSHMEM_CTX_INVALID;
  CHECK(rocshmem_ctx_create(0, &ctx) == ROCSHMEM_SUCCESS);
  std::vector<int> values = counting(me, kLarge, 3);
  CHECK(rocshmem_buffer_register(values.data(), kLarge * sizeof(int)) == ROCSHMEM_SUCCESS);
  rocshmem_ctx_int_put_nbi(ctx, all->large[0], values.data(), kLarge, next);
  rocshmem_ctx_destroy(ctx);
  rocshmem_barrier_all();
  CHECK(download(all->large[0], kLarge) == counting(before, kLarge, 3));
  rocshmem_getmem(values.data(), all->large[0], kLarge * sizeof(int), me);
  CHECK(values == counting(before, kLarge, 3) && rocshmem_buffer_unregister(values.data()) == ROCSHMEM_SUCCESS);
  rocshmem_int_get_nbi(onGpu, all->large[0], kLarge, next);
  rocshmem_quiet();
  CHECK(download(onGpu, kLarge) == counting(me, kLarge, 3));
}

/// All of this happens while a kernel runs.
void checkHostValues(Symmetric* all) {
  hipLaunchKernelGGL(awaitRelease, 1, kThreads, 0, nullptr, all);
  std::thread waiter([all] { rocshmem_char_wait_until(&all->letter, ROCSHMEM_CMP_EQ, 'x'); });
  CHECK(rocshmem_long_atomic_fetch_add(&all->total, -7, next) == 0);
  CHECK(rocshmem_long_atomic_compare_swap(&all->total, -7, 9, next) == -7);
  rocshmem_long_atomic_inc(&all->total, next);
  rocshmem_uint64_atomic_or(&all->bits, uint64_t{1} << (40 + me), 0);
  CHECK(rocshmem_double_atomic_swap(&all->real, -2.5, next) == 0);
  rocshmem_short_p(all->marks + 1, -3, next);
  rocshmem_short_p(all->marks + 3, -4, next);
  rocshmem_fence();
  rocshmem_char_p(&all->letter, 'x', next);
  waiter.join();

  const int leftOut[4] = {0, 1, 0, 0};
  const short wanted[4] = {1, -3, 1, -4};
  size_t found[4] = {};
  CHECK(rocshmem_short_wait_until_any(all->marks, 4, leftOut, ROCSHMEM_CMP_LT, 0) == 3);
  CHECK(rocshmem_short_wait_until_some_vector(all->marks, 4, found, nullptr, ROCSHMEM_CMP_EQ, wanted) == 2);
  CHECK(found[0] == 1 && found[1] == 3);
  CHECK(rocshmem_double_test(&all->real, ROCSHMEM_CMP_LT, -2) == 1);
  CHECK(rocshmem_double_test(&all->real, ROCSHMEM_CMP_LT, -3) == 0);
  rocshmem_barrier_all();
  CHECK(rocshmem_long_atomic_fetch(&all->total, before) == 10);
  CHECK(rocshmem_uint64_g(&all->bits, 0) == ((uint64_t{1} << pes) - 1) << 40U);
  rocshmem_long_p(&all->release, 1, next);
  finishKernels(all);
}

void checkStream(Symmetric* all, int* onGpu) {
  constexpr size_t kBytes = kEach * sizeof(int);
  TeamData* data = all->teams;
  hipStream_t stream = nullptr;
  CHECK_HIP(hipStreamCreate(&stream));
  // Each call takes what the one before has brought. `onGpu` starts as counting(me, kLarge, 3).
  rocshmem_putmem_signal_on_stream(all->large[1], onGpu, sizeof all->large[1], &all->streamSignal, 5,
                                   ROCSHMEM_SIGNAL_SET, next, stream);
  rocshmem_signal_wait_until_on_stream(&all->streamSignal, ROCSHMEM_CMP_EQ, 5, stream);
  rocshmem_putmem_on_stream(data[0].source, all->large[1], pes * kBytes, before, stream);
  rocshmem_quiet_on_stream(stream);
  rocshmem_barrier_all_on_stream(stream);
  rocshmem_alltoallmem_on_stream(ROCSHMEM_TEAM_WORLD, data[0].dest, data[0].source, kBytes, stream);
  CHECK(rocshmem_ctx_int_max_reduce_on_stream(ROCSHMEM_CTX_DEFAULT, ROCSHMEM_TEAM_WORLD, data[1].dest, data[0].dest,
                                              kEach, stream) == ROCSHMEM_SUCCESS);
  rocshmem_broadcastmem_on_stream(ROCSHMEM_TEAM_WORLD, data[2].dest, data[1].dest, kBytes, 0, stream);
  rocshmem_sync_all_on_stream(stream);
  rocshmem_getmem_on_stream(onGpu, data[2].dest, kBytes, pes - 1, stream);
  finishKernels(all, stream);
  CHECK(download(all->large[1], kLarge) == counting(before, kLarge, 3));
  CHECK(download(onGpu, kEach) == counting(3 * kEach * (pes - 1), kEach, 3));
  CHECK_HIP(hipStreamDestroy(stream));
}

/// Each prints its reason.
void makeMistakesThatReturn() {
  CHECK(rocshmem_malloc(size_t{1} << 40U) == nullptr && rocshmem_calloc(size_t{1} << 63U, 2) == nullptr);
  CHECK(rocshmem_align(24, 8) == nullptr && rocshmem_buffer_unregister(&me) == ROCSHMEM_ERROR);
  rocshmem_team_t team = ROCSHMEM_TEAM_WORLD;
  const auto fails = [&](int size) {
    return rocshmem_team_split_strided(ROCSHMEM_TEAM_WORLD, 0, 1, size, nullptr, 0, &team) != ROCSHMEM_SUCCESS &&
           team == ROCSHMEM_TEAM_INVALID;
  };
  CHECK(fails(pes + 1) && fails(1 + me));
  std::vector<rocshmem_team_t> teams;
  while (teams.size() < 39) teams.push_back(split(0, 1, pes));
  CHECK(fails(pes));
  for (rocshmem_team_t each : teams) rocshmem_team_destroy(each);
}

}  // namespace

/// The argument names a mistake to make.
int main(int argc, char** argv) {
  const auto is = [&](const char* mistake) { return std::strcmp(argv[argc - 1], mistake) == 0; };
  if (is("early")) rocshmem_malloc(8);
  me = rocshmem_my_pe();
  pes = rocshmem_n_pes();
  next = (me + 1) % pes;
  before = (me + pes - 1) % pes;
  CHECK(pes >= 2 && pes <= kMostPes);
  int gpus = 0;
  CHECK_HIP(hipGetDeviceCount(&gpus));
  CHECK_HIP(hipSetDevice(me % gpus));

  for (int twice = 0; twice < 2; ++twice) {
    rocshmem_init();
    CHECK(rocshmem_my_pe() == me && rocshmem_n_pes() == pes);
    auto* all = static_cast<Symmetric*>(rocshmem_align(4096, sizeof(Symmetric)));
    CHECK(all != nullptr && reinterpret_cast<uintptr_t>(all) % 4096 == 0);
    if (is("invalid")) hipLaunchKernelGGL(broadcastOn, 1, kThreads, 0, nullptr, all, ROCSHMEM_TEAM_INVALID, 1);
    if (is("counts")) hipLaunchKernelGGL(broadcastOn, 1, kThreads, 0, nullptr, all, ROCSHMEM_TEAM_WORLD, 1 + me);
    if (is("host-team"))
      rocshmem_ctx_long_sum_reduce(ROCSHMEM_CTX_DEFAULT, ROCSHMEM_TEAM_INVALID, &all->total, &all->flag, 1);
    if (is("host-source"))
      rocshmem_ctx_long_sum_reduce(ROCSHMEM_CTX_DEFAULT, ROCSHMEM_TEAM_WORLD, &all->total, nullptr, 1);
    if (is("host-address")) rocshmem_int_put(&me, &me, 1, next);
    finishKernels(all);

    hipLaunchKernelGGL(exchange, 1, kThreads, 0, nullptr, all, is("rank") ? 100 : 0);
    finishKernels(all);
    if (twice == 1) {
      if (is("returned")) makeMistakesThatReturn();
      int* onGpu = nullptr;
      CHECK_HIP(hipMalloc(&onGpu, kLarge * sizeof(int)));
      checkTeams(all);
      rocshmem_reset_stats();
      checkHostTransfers(all, onGpu);
      rocshmem_dump_stats();
      checkHostValues(all);
      checkStream(all, onGpu);
      CHECK_HIP(hipFree(onGpu));
      std::printf("PE %d of %d passed\n", me, pes);
    }
    rocshmem_free(all);
    rocshmem_finalize();
  }
  return 0;
}
