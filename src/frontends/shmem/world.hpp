#pragma once

#include <pshmem.h>

#include <map>

#include "frontends/shmem/group.hpp"
#include "frontends/shmem/job.hpp"

namespace weft::shmem {

/// What a `shmem_ctx_t` points to.
struct Context {
  HeapContext context;
  shmem_team_t team;
  const Group* numbering;  ///< Null for the world's.
};

/// The state of OpenSHMEM, from the first `shmem_init` to the `shmem_finalize` that matches it.
class World {
 public:
  /// Ends the job outside that time.
  static World& get(const char* function) {
    if (current == nullptr) dieOfAbsence(function);
    return *current;
  }
  /// Any thread may ask, at any time.
  static bool isRunning();
  /// These two nest.
  static void start(const char* function);
  static void finish(const char* function);
  [[noreturn]] void exitAll(int status);

  Job& job() { return job_; }
  /// Null for `SHMEM_TEAM_INVALID`, and for a team that has been destroyed.
  Group* find(shmem_team_t team);
  /// The same, but throws then.
  Group& groupOf(shmem_team_t team);
  Group& activeSet(int start, int logStride, int size);
  shmem_team_t add(std::unique_ptr<Group> group);
  /// `SHMEM_CTX_INVALID` if there is no such team.
  shmem_ctx_t addContext(shmem_team_t team);
  /// These two complete the requests of the contexts that end.
  void remove(shmem_team_t team);
  void remove(shmem_ctx_t ctx);

 private:
  explicit World(std::span<char> globals);
  static void end(const char* function);
  [[noreturn]] static void dieOfAbsence(const char* function);

  static inline World* current = nullptr;

  Job job_;
  Group all_;
  std::unique_ptr<Group> shared_;

  std::mutex mutex_;
  std::map<shmem_team_t, std::unique_ptr<Group>> teams_;
  std::map<const void*, std::unique_ptr<Context>> contexts_;
  uint32_t contextsMade_ = 0;
  std::mutex activeSetsMutex_;  ///< Held while one is made.
  std::map<std::array<int, 3>, Group> activeSets_;
};

/// The shape of an `ibput` or an `ibget`. The strides and the size of a block count elements.
struct Blocks {
  ptrdiff_t destStride;
  ptrdiff_t sourceStride;
  size_t size;
  size_t count;
  size_t elementBytes;
};

/// The heap's methods, for a function that has no way to return an error. They are not inlined, so the thousand typed
/// functions share a few dozen bodies.
class CheckedHeap {
  /// Puts off the look-up of a method until it is known whether that is a template.
  template <class... Arguments>
  using Dependent = std::conditional_t<sizeof...(Arguments) != SIZE_MAX, SymmetricHeapDeviceHandle, void>;

 public:
  explicit CheckedHeap(const char* function) : function_(function) {}

  void putBlocks(void* dest, const void* source, const Blocks& blocks, int pe, HeapContext context) const;
  void getBlocks(void* dest, const void* source, const Blocks& blocks, int pe, HeapContext context) const;
  /// `quiet` for one PE.
  void quietTo(int pe, HeapContext context) const;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define WEFT_METHOD(name)                                                 \
  template <auto... kOptions, class... Arguments>                         \
  [[gnu::noinline]] auto name(Arguments... arguments) const {             \
    const Job& job = World::get(function_).job();                         \
    const Dependent<Arguments...>& heap = job.handle();                   \
    if constexpr (sizeof...(kOptions) == 0) {                             \
      return checked(job, heap.name(arguments...));                       \
    } else {                                                              \
      return checked(job, heap.template name<kOptions...>(arguments...)); \
    }                                                                     \
  }
  // NOLINTEND(bugprone-macro-parentheses)
  // clang-format off
  WEFT_METHOD(rank) WEFT_METHOD(size) WEFT_METHOD(pointerTo)
  WEFT_METHOD(put) WEFT_METHOD(get) WEFT_METHOD(startPut) WEFT_METHOD(startGet) WEFT_METHOD(store) WEFT_METHOD(load)
  WEFT_METHOD(putStrided) WEFT_METHOD(getStrided) WEFT_METHOD(putWithSignal) WEFT_METHOD(startPutWithSignal)
  WEFT_METHOD(update) WEFT_METHOD(fetchUpdate) WEFT_METHOD(compareAndSwap) WEFT_METHOD(atomicLoad)
  WEFT_METHOD(waitUntil) WEFT_METHOD(waitForSignal) WEFT_METHOD(waitForAll) WEFT_METHOD(waitForAny)
  WEFT_METHOD(waitForSome) WEFT_METHOD(test) WEFT_METHOD(testAll) WEFT_METHOD(testAny) WEFT_METHOD(testSome)
  WEFT_METHOD(fence) WEFT_METHOD(quiet) WEFT_METHOD(sync) WEFT_METHOD(barrier)
  WEFT_METHOD(signal) WEFT_METHOD(lock) WEFT_METHOD(tryLock) WEFT_METHOD(unlock)
#undef WEFT_METHOD

 private:
     // clang-format on
     template <class Result>
     Result checked(const Job& job, Result result) const {
    if (job.handle().watch_.hasFault()) job.dieOfFault(function_);
    return result;
  }

  void copyBlocks(bool gets, char* dest, const char* source, const Blocks& blocks, int pe, HeapContext context) const;

  const char* function_;
};

}  // namespace weft::shmem
