#pragma once

#include "frontends/shmem/world.hpp"

namespace weft::shmem {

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
