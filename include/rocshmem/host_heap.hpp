#pragma once

// The heap's calls for the host, wherever the heap is. Each becomes a `HostCall`, which the library carries out in a
// kernel of its own, or at once on a CPU heap.

#include <rocshmem/host.hpp>
#include <weft/data_type.hpp>
#include <weft/shmem_calls.hpp>

namespace weft::detail::rocshmem {

struct ValueType {
  uint8_t bytes;
  bool isSigned;
  bool isFloat;

  template <class T>
  static constexpr ValueType of() {
    return {sizeof(T), std::is_signed_v<T>, std::is_floating_point_v<T>};
  }
};

struct HostCall {
  /// Sorted into the groups that `rocshmem_dump_stats` counts.
  enum class Kind : uint8_t {
    Put,
    PutWithSignal,
    Store,
    Get,
    Load,
    Update,
    FetchUpdate,
    CompareSwap,
    AtomicLoad,
    FindAll,
    FindAny,
    FindSome,
    WaitForSignal,
    Fence,
    Quiet,
    Sync,
    Barrier,
    Broadcast,
    AllToAll,
    Reduce,
    Pointer,
  };

  Kind kind = Kind::Pointer;
  ValueType type = ValueType::of<char>();
  bool waits = true;  ///< For a transfer's local memory, or for a condition.
  int op = 0;         ///< An `AtomicOp`, `SignalOp`, `Comparison` or `ReduceOp`.
  HeapContext context{};
  rocshmem_team_t team = nullptr;
  int pe = 0;  ///< In the team. For a broadcast, the root.
  void* symmetric = nullptr;
  /// A transfer's other end, a collective's source, or null or the wanted values of a search.
  void* local = nullptr;
  uint64_t count = 0;  ///< Of `type`.
  uint64_t value = 0;
  uint64_t expected = 0;
  uint64_t* signal = nullptr;
  const int* leftOut = nullptr;
  size_t* indices = nullptr;
};

// A failure ends the job.
WEFT_API uint64_t callOnHost(const char* function, const HostCall& call);
WEFT_API void callInStream(const char* function, const HostCall& call, StreamObject* stream);
/// On the team of the PEs `start + (i << logStride)`, for `i` below `size`.
WEFT_API void callOnActiveSet(const char* function, HostCall call, int start, int logStride, int size);

/// What an atomic has fetched.
template <class T>
struct Fetched {
  const char* function;
  T value;

  operator T() const { return value; }
  void operator>>(shmem::Into<T> place) const {
    jobOfCpu(function);  // Else `place` may be on the GPU.
    *place.pointer = value;
  }
};

/// Has the methods of `SymmetricHeapDeviceHandle` that <weft/shmem_table.h> calls, but takes a team's PE numbers.
class HostHeap {
 public:
  HostHeap(const char* function, rocshmem_team_t team) : function_(function), team_(team) {}
  /// Its calls return at once, and give no result.
  HostHeap(const char* function, rocshmem_team_t team, StreamObject* stream)
      : function_(function), team_(team), stream_(stream), isInStream_(true) {}

  template <Callers, class T>
  uint64_t put(T* dst, const T* src, size_t count, int pe, HeapContext context) const {
    return run(transfer(Kind::Put, dst, src, count, pe, true), context);
  }
  template <Callers, class T>
  uint64_t get(T* dst, const T* src, size_t count, int pe, HeapContext context) const {
    return run(transfer(Kind::Get, src, dst, count, pe, true), context);
  }
  template <Callers, class T>
  uint64_t startPut(T* dst, const T* src, size_t count, int pe, HeapContext context) const {
    return run(transfer(Kind::Put, dst, src, count, pe, false), context);
  }
  template <Callers, class T>
  uint64_t startGet(T* dst, const T* src, size_t count, int pe, HeapContext context) const {
    return run(transfer(Kind::Get, src, dst, count, pe, false), context);
  }
  template <Callers, class T>
  uint64_t putWithSignal(T* dst, const T* src, size_t count, uint64_t* word, uint64_t value, SignalOp op, int pe,
                         HeapContext context) const {
    return run(withSignal(transfer(Kind::PutWithSignal, dst, src, count, pe, true), word, value, op), context);
  }
  template <Callers, class T>
  uint64_t startPutWithSignal(T* dst, const T* src, size_t count, uint64_t* word, uint64_t value, SignalOp op, int pe,
                              HeapContext context) const {
    return run(withSignal(transfer(Kind::PutWithSignal, dst, src, count, pe, false), word, value, op), context);
  }

  // These two are only for a CPU heap.
  template <Callers, class T>
  void putStrided(T* dst, const T* src, ptrdiff_t dstStride, ptrdiff_t srcStride, size_t count, int pe,
                  HeapContext context) const {
    const JobView& job = jobOfCpu(function_);
    job.heap.putStrided(dst, src, dstStride, srcStride, count, job.rankOf(team_, pe), context);
    checkJob(function_);
  }
  template <Callers, class T>
  void getStrided(T* dst, const T* src, ptrdiff_t dstStride, ptrdiff_t srcStride, size_t count, int pe,
                  HeapContext context) const {
    const JobView& job = jobOfCpu(function_);
    job.heap.getStrided(dst, src, dstStride, srcStride, count, job.rankOf(team_, pe), context);
    checkJob(function_);
  }

  template <class T>
  uint64_t store(T* dst, Given<T> value, int pe, HeapContext context) const {
    return run(onValue(Kind::Store, dst, value, pe), context);
  }
  template <class T>
  T load(const T* src, int pe, HeapContext context) const {
    return valueOf<T>(run(onValue(Kind::Load, src, {}, pe), context));
  }
  template <AtomicOp kOp, class T>
  uint64_t update(T* dst, Given<T> value, int pe, HeapContext context) const {
    return run(onValue(Kind::Update, dst, value, pe, kOp), context);
  }
  template <AtomicOp kOp, class T>
  Fetched<T> fetchUpdate(T* dst, Given<T> value, int pe, HeapContext context) const {
    return fetch<T>(onValue(Kind::FetchUpdate, dst, value, pe, kOp), context);
  }
  template <class T>
  Fetched<T> compareAndSwap(T* dst, Given<T> expected, Given<T> desired, int pe, HeapContext context) const {
    HostCall call = onValue(Kind::CompareSwap, dst, desired, pe);
    call.expected = wordOf(expected);
    return fetch<T>(call, context);
  }
  template <class T>
  Fetched<T> atomicLoad(const T* src, int pe, HeapContext context) const {
    return fetch<T>(onValue(Kind::AtomicLoad, src, {}, pe), context);
  }
  void* pointerTo(const void* symmetric, int pe) const {
    const uint64_t address = run(onValue(Kind::Pointer, static_cast<const char*>(symmetric), {}, pe));
    return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr): a call's result is a word
  }

  template <class T>
  uint64_t waitUntil(const T* value, Comparison comparison, Given<T> wanted) const {
    return waitForAll(Conditions<T>{value, 1, comparison, wanted});
  }
  template <class T>
  uint64_t test(const T* value, Comparison comparison, Given<T> wanted) const {
    return testAll(Conditions<T>{value, 1, comparison, wanted});
  }
  template <Callers>
  uint64_t waitForSignal(const uint64_t* word, Comparison comparison, uint64_t wanted) const {
    return find(Kind::WaitForSignal, Conditions<uint64_t>{word, 1, comparison, wanted}, true);
  }
  template <class T>
  uint64_t waitForAll(const Conditions<T>& set) const {
    return find(Kind::FindAll, set, true);
  }
  template <class T>
  uint64_t waitForAny(const Conditions<T>& set) const {
    return find(Kind::FindAny, set, true);
  }
  template <class T>
  uint64_t waitForSome(const Conditions<T>& set, size_t* indices) const {
    return find(Kind::FindSome, set, true, indices);
  }
  template <class T>
  uint64_t testAll(const Conditions<T>& set) const {
    return find(Kind::FindAll, set, false);
  }
  template <class T>
  uint64_t testAny(const Conditions<T>& set) const {
    return find(Kind::FindAny, set, false);
  }
  template <class T>
  uint64_t testSome(const Conditions<T>& set, size_t* indices) const {
    return find(Kind::FindSome, set, false, indices);
  }

  template <Callers = Callers::Thread>
  uint64_t fence(HeapContext context) const {
    return run({Kind::Fence}, context);
  }
  template <Callers = Callers::Thread>
  uint64_t quiet(HeapContext context) const {
    return run({Kind::Quiet}, context);
  }
  template <Callers = Callers::Thread>
  uint64_t sync(HeapContext context) const {
    return run({Kind::Sync}, context);
  }
  uint64_t barrier(HeapContext context) const { return run({Kind::Barrier}, context); }

  // The team's collectives.

  template <class T>
  static HostCall broadcastOf(T* dst, const T* src, size_t count, int root) {
    return transfer(Kind::Broadcast, dst, src, count, root, true);
  }
  template <class T>
  void broadcast(T* dst, const T* src, size_t count, int root, HeapContext context) const {
    run(broadcastOf(dst, src, count, root), context);
  }
  void allToAll(void* dst, const void* src, size_t bytes) const {
    run(transfer(Kind::AllToAll, dst, src, bytes, 0, true));
  }
  template <class T>
  void allReduce(T* dst, const T* src, size_t count, ReduceOp op, HeapContext context) const {
    HostCall call = transfer(Kind::Reduce, dst, src, count, 0, true);
    call.type = ValueType::of<T>();
    call.count = count;
    call.op = static_cast<int>(op);
    run(call, context);
  }

 private:
  using Kind = HostCall::Kind;

  template <class T>
  static HostCall transfer(Kind kind, const T* symmetric, const T* local, size_t count, int pe, bool waits) {
    HostCall call{kind};
    call.waits = waits;
    call.pe = pe;
    call.symmetric = const_cast<T*>(symmetric);
    call.local = const_cast<T*>(local);
    call.count = bytesOf<T>(count);
    return call;
  }
  static HostCall withSignal(HostCall call, uint64_t* word, uint64_t value, SignalOp op) {
    call.signal = word;
    call.value = value;
    call.op = static_cast<int>(op);
    return call;
  }
  template <class T>
  static HostCall onValue(Kind kind, const T* symmetric, Given<T> value, int pe, AtomicOp op = {}) {
    HostCall call{kind, ValueType::of<T>()};
    call.op = static_cast<int>(op);
    call.pe = pe;
    call.symmetric = const_cast<T*>(symmetric);
    call.count = 1;
    call.value = wordOf(value);
    return call;
  }

  template <class T>
  Fetched<T> fetch(const HostCall& call, HeapContext context) const {
    return {function_, valueOf<T>(run(call, context))};
  }
  template <class T>
  uint64_t find(Kind kind, const Conditions<T>& set, bool waits, size_t* indices = nullptr) const {
    HostCall call = onValue(kind, set.values, set.wanted, 0);
    call.waits = waits;
    call.op = static_cast<int>(set.comparison);
    call.local = const_cast<T*>(set.eachWanted);
    call.count = set.count;
    call.leftOut = set.leftOut;
    call.indices = indices;
    return run(call);
  }
  uint64_t run(HostCall call, HeapContext context = {}) const {
    call.context = context;
    call.team = team_;
    if (!isInStream_) return callOnHost(function_, call);
    callInStream(function_, call, stream_);
    return 0;
  }

  const char* function_;
  rocshmem_team_t team_;
  StreamObject* stream_ = nullptr;
  bool isInStream_ = false;
};

}  // namespace weft::detail::rocshmem
