#pragma once

// The host's GPUs, this process's contexts, and what every function of the driver does first and last.

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <deque>
#include <mutex>
#include <set>
#include <string>

#include "gpu_model/control.hpp"

namespace gpu_model {

/// Ends a function of the driver with that result.
struct Refusal {
  CUresult result;
};

inline void require(bool holds, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  if (!holds) throw Refusal{otherwise};
}

/// A `gpu` is an index into the host's GPUs, which all processes share. A `device` is this process's ordinal.
struct Context {
  int gpu;
  CUresult error = CUDA_SUCCESS;  ///< A failed kernel's, which stays.
  std::set<int> peers{};          ///< The GPUs of `cuCtxEnablePeerAccess`.
  std::set<int> poolUsers{};      ///< The GPUs that were granted this one's memory pool.
};

struct Machine {
  /// Never destroyed, since streams run until the process ends.
  static Machine& get();

  Link link(int from, int to) const { return static_cast<Link>(links[from][to]); }
  bool hasPeerAccess(int from, int to) const { return link(from, to) != Link::None; }
  /// Refuses an ordinal that this process does not see.
  Context& contextOf(CUdevice device);
  /// `CU_DEVICE_INVALID` for a hidden GPU.
  CUdevice deviceOf(int gpu) const;

  std::mutex mutex;  ///< Guards all of the model's state.
  bool isStarted = false;
  std::vector<std::string> links;
  int version = CUDA_VERSION;
  bool isIsolated = false;
  std::deque<Context> contexts;  ///< By device.
};

/// The calling thread's. Refuses if it has none, or if that has failed.
Context& currentContext();

using Lock = std::unique_lock<std::mutex>;

/// Runs the body of a function of the driver, with the lock held. It may take the lock as its argument.
template <class Body>
CUresult call(Body body) {
  try {
    Lock lock(Machine::get().mutex);
    require(Machine::get().isStarted, CUDA_ERROR_NOT_INITIALIZED);
    if constexpr (std::is_invocable_v<Body, Lock&>) {
      body(lock);
    } else {
      body();
    }
    return CUDA_SUCCESS;
  } catch (const Refusal& refusal) {
    return refusal.result;
  }
}

}  // namespace gpu_model
