#pragma once

// How a call that may wait lets other threads run, and ends on Ctrl-C.

#include <atomic>
#include <functional>
#include <weft/interrupt_check.hpp>

#include "arguments.hpp"

namespace weft::python {

/// Runs Python's signal handlers during the thread's long waits. One that raises ends the wait.
class SignalWatch final : InterruptCheck {
 public:
  /// `abort` ends the waits of the call's object; set-up needs none, and also ends once `isCancelled` holds.
  SignalWatch(std::function<void()> abort, const std::atomic<bool>* isCancelled)
      : abort_(std::move(abort)), isCancelled_(isCancelled) {}

  /// Throws what a handler has raised, if any has.
  void passOn() {
    if (raised_) std::rethrow_exception(std::exchange(raised_, nullptr));
  }

  static void learnMainThread() {
    mainThread = nb::cast<unsigned long>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
    pthread_atfork(nullptr, nullptr, [] { mainThread = PyThread_get_thread_ident(); });
  }

 private:
  bool isInterruptRequested() noexcept override {
    if (isCancelled_ != nullptr && *isCancelled_) return true;
    if (PyThread_get_thread_ident() != mainThread) return false;
    try {
      const nb::gil_scoped_acquire acquired;
      if (PyErr_CheckSignals() == 0) return false;
      nb::raise_python_error();
    } catch (const std::exception&) {
      raised_ = std::current_exception();
    }
    try {
      if (abort_) abort_();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the wait then ends by its time limit
    }
    return true;
  }

  /// Only this thread runs signal handlers. The others avoid the GIL, which one that outlives Python may not take.
  static inline std::atomic<unsigned long> mainThread;

  const std::function<void()> abort_;
  const std::atomic<bool>* const isCancelled_;
  std::exception_ptr raised_;
};

/// Runs `work`, which touches nothing of Python's, without the GIL.
template <class Work>
auto waitFor(Work work, std::function<void()> abort = {}, const std::atomic<bool>* isCancelled = nullptr) {
  if constexpr (std::is_void_v<decltype(work())>) {
    waitFor([&] { return work(), true; }, std::move(abort), isCancelled);
  } else {
    SignalWatch watch(std::move(abort), isCancelled);
    std::optional<decltype(work())> result;
    std::exception_ptr failure;
    try {
      const nb::gil_scoped_release released;
      result.emplace(work());
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    watch.passOn();
    if (!result) std::rethrow_exception(failure);
    return std::move(*result);
  }
}

/// The same for a call of `object`, or of a thing that its `abort` ends.
template <class Object, class Work>
auto waitOn(Object& object, Work work) {
  return waitFor(work, [&object] { object.abort(); });
}

/// For a handle whose end waits for the GPU or a peer. Another thread may have to abort that.
template <class Handle>
void dropWithoutGil(Handle& handle) {
  Handle leaving = std::exchange(handle, {});
  const nb::gil_scoped_release released;
  leaving = {};
}

/// A bootstrap whose waits another thread can end. Copies share it.
struct AbortableBootstrap {
  TcpBootstrap* operator->() const { return shared.get(); }

  template <class Work>
  auto wait(Work work) const {
    if (*isAborted) throw Error("the bootstrap was aborted", ErrorCode::Aborted);
    return waitFor(work, {}, isAborted.get());
  }

  std::shared_ptr<TcpBootstrap> shared;
  std::shared_ptr<std::atomic<bool>> isAborted = std::make_shared<std::atomic<bool>>(false);
};

}  // namespace weft::python
