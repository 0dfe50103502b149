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

/// The state of OpenSHMEM, from `shmem_init` to `shmem_finalize`.
class World {
 public:
  /// Ends the job outside that time.
  static World& get(const char* function) {
    if (current == nullptr) dieOfAbsence(function);
    return *current;
  }
  static void start(const char* function);
  static void finish(const char* function);
  [[noreturn]] void exitAll(int status);

  Job& job() { return job_; }
  /// Null for `SHMEM_TEAM_INVALID`.
  Group* find(shmem_team_t team);
  /// The same, but throws then.
  Group& groupOf(shmem_team_t team);
  Group& activeSet(int start, int logStride, int size);
  shmem_team_t add(std::unique_ptr<Group> group);
  Context& addContext(shmem_team_t team);
  /// These two complete the requests of the contexts that end.
  void remove(shmem_team_t team);
  void remove(shmem_ctx_t ctx);

 private:
  explicit World(std::span<char> globals);
  [[noreturn]] static void dieOfAbsence(const char* function);

  static inline World* current = nullptr;

  Job job_;
  Group all_;
  std::unique_ptr<Group> shared_;

  std::mutex mutex_;
  std::map<const void*, std::unique_ptr<Group>> teams_;
  std::map<const void*, std::unique_ptr<Context>> contexts_;
  uint32_t contextsMade_ = 0;
  std::mutex activeSetsMutex_;  ///< Held while one is made.
  std::map<std::array<int, 3>, Group> activeSets_;
};

/// The heap's methods, for a function that has no way to return an error. They are not inlined, so the thousand typed
/// functions share a few dozen bodies.
class HeapCall {
  /// Puts off the look-up of a method until it is known whether that is a template.
  template <class... Arguments>
  using Dependent = std::conditional_t<sizeof...(Arguments) != SIZE_MAX, SymmetricHeapDeviceHandle, void>;

 public:
  explicit HeapCall(const char* function) : function_(function) {}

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
  WEFT_METHOD(lock) WEFT_METHOD(tryLock) WEFT_METHOD(unlock)
#undef WEFT_METHOD

 private:
     // clang-format on
     template <class Result>
     Result checked(const Job& job, Result result) const {
    if (job.handle().watch_.hasFault()) job.dieOfFault(function_);
    return result;
  }

  const char* function_;
};

}  // namespace weft::shmem
