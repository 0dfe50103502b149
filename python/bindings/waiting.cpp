#include "waiting.hpp"

namespace weft::python {

namespace {

/// Only it runs signal handlers. The others stay away from the GIL, which one that outlives Python may not take.
std::atomic<unsigned long> mainThread;

}  // namespace

void SignalWatch::learnMainThread() {
  mainThread = nb::cast<unsigned long>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  pthread_atfork(nullptr, nullptr, [] { mainThread = PyThread_get_thread_ident(); });
}

bool SignalWatch::isInterruptRequested() noexcept {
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

void SignalWatch::passOn() {
  if (raised_) std::rethrow_exception(std::exchange(raised_, nullptr));
}

}  // namespace weft::python
