#pragma once

// Hosts with several GPUs, on the model of the driver.

#include <cuda.h>
#include <dlfcn.h>

#include <filesystem>

#include "gpu_model/control.hpp"
#include "support/ranks.hpp"

namespace weft::test {

using gpu_model::Link;

struct ModelHost {
  enum class Ranks {
    SeeAll,      ///< A process for each GPU.
    SeeOne,      ///< The same, with `CUDA_VISIBLE_DEVICES`.
    Isolated,    ///< The same, and the other GPUs' device files are out of reach.
    OneProcess,  ///< A thread for each GPU.
  };

  /// The GPUs come in groups of `groupSize`.
  Link link(int from, int to) const {
    if (from == to) return Link::Self;
    if (from / groupSize == to / groupSize) return within;
    return across == Link::Dropping && from > to ? Link::Pcie : across;  // One direction is enough to spoil a pair.
  }
  /// Whether a team's ranks on these two should use each other's memory.
  bool maps(int one, int other) const {
    const Link worse = link(std::min(one, other), std::max(one, other));
    return one == other || (ranks != Ranks::Isolated && worse != Link::None && worse != Link::Dropping);
  }

  /// Makes the model this process's driver. Returns the ordinal of `gpu`.
  int enter(int gpu) const {
    std::string rows;
    for (int from = 0; from < gpus; ++from) {
      for (int to = 0; to < gpus; ++to) rows += static_cast<char>(link(from, to));
      rows += ',';
    }
    setenv("GPU_MODEL_LINKS", rows.c_str(), 1);
    setenv("GPU_MODEL_DRIVER", std::to_string(driver).c_str(), 1);
    unsetenv("CUDA_VISIBLE_DEVICES");
    const bool seesOne = ranks == Ranks::SeeOne || ranks == Ranks::Isolated;
    if (seesOne) setenv("CUDA_VISIBLE_DEVICES", std::to_string(gpu).c_str(), 1);
    if (ranks == Ranks::Isolated) setenv("GPU_MODEL_ISOLATED", "1", 1);
    const auto folder = std::filesystem::canonical("/proc/self/exe").parent_path().parent_path() / "lib";
    for (const char* library : {"libgpu_model.so", "libnvml_model.so"}) {
      if (dlopen((folder / library).c_str(), RTLD_NOW | RTLD_GLOBAL) == nullptr) throw std::runtime_error(dlerror());
    }
    return seesOne ? 0 : gpu;
  }

  /// A rank on each GPU. Its own thread stands in for the user's kernels, which the model's memory allows.
  void run(const std::function<void(Rank&)>& body) const {
    const UniqueId id = randomId();
    const auto runOn = [&](int gpu, int device) {
      Rank self{gpu, gpus, {DeviceType::GPU, device}, meet(id, gpu, gpus), nullptr};
      body(self);
    };
    if (ranks != Ranks::OneProcess) return runProcesses(gpus, [&](int gpu) { runOn(gpu, enter(gpu)); });
    runAlone([&] {
      enter(0);
      runThreads(gpus, [&](int gpu) { runOn(gpu, gpu); });
    });
  }

  const char* name;
  int gpus;
  int groupSize;
  Link within;
  Link across;
  Ranks ranks = Ranks::SeeAll;
  int driver = CUDA_VERSION;
};

inline std::ostream& operator<<(std::ostream& out, const ModelHost& host) { return out << host.name; }

#define WEFT_MODEL_SYMBOL(name) #name
/// A function of the driver that Weft itself does not call.
#define WEFT_MODEL_CALL(name) reinterpret_cast<decltype(&::name)>(dlsym(RTLD_DEFAULT, WEFT_MODEL_SYMBOL(name)))

}  // namespace weft::test
