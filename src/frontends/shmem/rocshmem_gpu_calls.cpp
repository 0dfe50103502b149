#include "frontends/shmem/rocshmem_gpu_calls.hpp"

#include <bit>
#include <deque>
#include <map>

#include "base/thread.hpp"
#include "frontends/shmem/job.hpp"
#include "frontends/shmem/rocshmem_execute.hpp"
#include "frontends/shmem/rocshmem_kernel.hpp"

namespace weft::detail::rocshmem {

#if !defined(WEFT_HAS_GPU)

// No heap of this build is on a GPU.
void prepareGpuCalls(const Team& /*team*/, const JobView& /*job*/) { std::abort(); }
uint64_t callOnGpu(const Team& /*team*/, const JobView& /*job*/, const HostCall& /*call*/) { std::abort(); }
void callInGpuStream(const Team& /*team*/, const JobView& /*job*/, HostCall /*call*/, Stream /*stream*/) {
  std::abort();
}
void finishGpuWork(const Team& /*team*/) { std::abort(); }
void withGpuOf(const Team& /*team*/, const std::function<void()>& /*work*/) { std::abort(); }

#else

namespace {

bool isTransfer(const HostCall& call) {
  return call.kind == HostCall::Kind::Put || call.kind == HostCall::Kind::PutWithSignal ||
         call.kind == HostCall::Kind::Get;
}

bool isSearch(const HostCall& call) {
  return call.kind >= HostCall::Kind::FindAll && call.kind <= HostCall::Kind::WaitForSignal;
}

/// A broadcast needs a source only on its root.
bool isCollectiveWithSource(const HostCall& call) {
  return call.kind >= HostCall::Kind::Broadcast && call.kind <= HostCall::Kind::Reduce && call.local != nullptr;
}

/// If not, the kernel reports that, or has nothing to do, and touches no local memory.
bool hasSymmetricElements(const JobView& job, const HostCall& call) {
  return call.count > 0 && call.count <= job.heap.bytes_ &&
         fits(addressOf(call.symmetric) - addressOf(job.heap.base_), call.count * call.type.bytes, job.heap.bytes_);
}

/// Calls `launch(blocks, call)` for each kernel that the call takes. The GPU must be able to reach its memory.
template <class Launch>
void forEachKernel(const JobView& job, HostCall call, Launch launch) {
  constexpr uint64_t kBytesPerBlock = 32 << 10;
  constexpr uint64_t kMostBlocks = 32;
  const bool isShared = isTransfer(call) && call.count > kBytesPerBlock && hasSymmetricElements(job, call);
  if (!isShared) return launch(1, call);
  launch(inPairs(std::min(divideUp(call.count, kBytesPerBlock), kMostBlocks)), call);
  call.count = 0;
  if (call.kind == HostCall::Kind::PutWithSignal) launch(1, call);  // Blocks that share a put do not signal.
}

/// Makes one call at a time, with a stream and pinned memory that no other thread is using.
class Caller {
 public:
  Caller(const Team& team, const JobView& job) : team_(team), job_(job), gpu_(team.device().id) {
    std::unique_lock lock(pool().mutex);
    if (auto idle = pool().idle.extract(gpu_)) {
      own_ = idle.mapped();
      return;
    }
    lock.unlock();
    own_.stream = createStream(gpu_);
    own_.result = reinterpret_cast<uint64_t*>(allocatePinned(gpu_, sizeof(uint64_t)));
    reserve(kStageBytes);
  }
  ~Caller() {
    const std::scoped_lock lock(pool().mutex);
    // It is the next to be taken, since each further stream may share a hardware queue with a kernel that waits.
    pool().idle.emplace_hint(pool().idle.lower_bound(gpu_), gpu_, own_);
  }
  Caller(const Caller&) = delete;
  Caller& operator=(const Caller&) = delete;

  uint64_t make(const HostCall& call) {
    if (!hasSymmetricElements(job_, call)) return run(call);
    if (isTransfer(call)) return transfer(call);
    if (isCollectiveWithSource(call)) return collective(call);
    return isSearch(call) ? search(call) : run(call);
  }

 private:
  static constexpr uint64_t kStageBytes = 1 << 20;

  struct Resources {
    Stream stream;
    uint64_t* result;
    char* stage;  ///< For the program's pageable memory.
    uint64_t stageBytes;
  };

  struct Pool {
    std::mutex mutex;
    std::multimap<int, Resources> idle;  ///< By GPU.
  };

  /// Later jobs reuse it, since nothing in it can be freed without waiting for kernels.
  static Pool& pool() {
    static auto& all = *new Pool;
    return all;
  }

  void reserve(uint64_t bytes) {
    if (bytes <= own_.stageBytes) return;
    own_.stage = allocatePinned(gpu_, std::bit_ceil(bytes));
    own_.stageBytes = std::bit_ceil(bytes);
  }

  uint64_t run(const HostCall& call) const {
    // One at a time: a launch behind a kernel that waits could hold up the proxy.
    forEachKernel(job_, call, [&](uint32_t blocks, const HostCall& part) {
      launchCall(gpu_, own_.stream, blocks, job_, part, own_.result);
      awaitKernel();
    });
    return *own_.result;
  }

  void awaitKernel() const {
    // Once the kernel runs, its own limit comes first, and names what it lacks.
    const Deadline deadline(bounded(2 * team_.timeout()));
    for (Backoff backoff(kStayAwake, std::chrono::microseconds(50)); !isIdle(gpu_, own_.stream); backoff.rest()) {
      if (deadline.passed()) {
        throw Error("its kernel has not finished in twice the time limit. Do other kernels fill the GPU?",
                    ErrorCode::Timeout);
      }
    }
    team_.check();
  }

  uint64_t transfer(HostCall call) const {
    if (call.local == nullptr) weft::shmem::refuse("the local memory is null");
    if (void* local = addressOnGpu(gpu_, call.local)) {
      call.local = local;
      return run(call);
    }
    call.waits = true;
    for (uint64_t offset = 0; offset < call.count; offset += kStageBytes) {
      HostCall part = partOf(call, offset, kStageBytes);
      void* pageable = std::exchange(part.local, own_.stage);
      if (offset + part.count == call.count) part.kind = call.kind;  // The last one carries any signal.
      if (call.kind != HostCall::Kind::Get) std::memcpy(own_.stage, pageable, part.count);
      run(part);
      if (call.kind == HostCall::Kind::Get) std::memcpy(pageable, own_.stage, part.count);
    }
    return 0;
  }

  /// Where the GPU finds an array. Pageable ones share the stage, which has `room` for all.
  void* provide(const void* array, uint64_t bytes, uint64_t offset, uint64_t room) {
    if (array == nullptr) return nullptr;
    if (void* reachable = addressOnGpu(gpu_, array)) return reachable;
    reserve(room);
    return std::memcpy(own_.stage + offset, array, bytes);
  }

  /// A broadcast or a reduction.
  uint64_t collective(HostCall call) {
    const uint64_t bytes = call.count * call.type.bytes;
    call.local = provide(call.local, bytes, 0, bytes);
    return run(call);
  }

  /// In short kernels: one that waited would hold up the streams that share its hardware queue.
  void pollUntilMet(HostCall call) const {
    const bool takesAny = call.kind == HostCall::Kind::FindAny || call.kind == HostCall::Kind::FindSome;
    call.waits = false;
    const auto test = [&](HostCall::Kind kind) {
      call.kind = kind;
      return run(call);
    };
    const Deadline deadline(team_.timeout());
    for (Backoff backoff(kStayAwake, std::chrono::microseconds(50)); !deadline.passed(); backoff.rest()) {
      // All hold in an empty set too.
      if (test(HostCall::Kind::FindAll) != 0 || (takesAny && test(HostCall::Kind::FindAny) != kNoIndex)) return;
    }
    throw Error("PE " + std::to_string(job_.heap.rank()) +
                    " timed out waiting for a value to meet its condition. If it is only slow, raise WEFT_TIMEOUT",
                ErrorCode::Timeout);
  }

  uint64_t search(HostCall call) {
    const uint64_t each = call.count * sizeof(size_t);
    size_t* indices = call.indices;
    call.indices = static_cast<size_t*>(provide(indices, 0, 0, 3 * each));
    call.local = provide(call.local, call.count * call.type.bytes, each, 3 * each);
    call.leftOut = static_cast<const int*>(provide(call.leftOut, call.count * sizeof(int), 2 * each, 3 * each));
    if (call.waits) pollUntilMet(call);
    const uint64_t found = run(call);
    if (static_cast<void*>(call.indices) == own_.stage) std::copy_n(call.indices, found, indices);
    return found;
  }

  const Team& team_;
  const JobView& job_;
  const int gpu_;
  Resources own_{};
};

}  // namespace

void prepareGpuCalls(const Team& team, const JobView& job) {
  constexpr int kThreads = 4;
  std::deque<Caller> callers;
  for (int thread = 0; thread < kThreads; ++thread) callers.emplace_back(team, job);
}

uint64_t callOnGpu(const Team& team, const JobView& job, const HostCall& call) { return Caller(team, job).make(call); }

void callInGpuStream(const Team& team, const JobView& job, HostCall call, Stream stream) {
  const int gpu = team.device().id;
  if ((isTransfer(call) || isCollectiveWithSource(call)) && hasSymmetricElements(job, call)) {
    call.local = call.local != nullptr ? addressOnGpu(gpu, call.local) : nullptr;
    if (call.local == nullptr) weft::shmem::refuse("in a stream, the local memory must be on the GPU or pinned");
  }
  forEachKernel(job, call,
                [&](uint32_t blocks, const HostCall& part) { launchCall(gpu, stream, blocks, job, part, nullptr); });
}

void finishGpuWork(const Team& team) { withGpu(team.device().id, synchronizeGpu); }

void withGpuOf(const Team& team, const std::function<void()>& work) { withGpu(team.device().id, work); }

#endif

}  // namespace weft::detail::rocshmem
