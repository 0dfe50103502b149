// What the benchmarks against the NIC model share: the model, and two ranks in one process.

#pragma once

#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <future>
#include <weft/buffer.hpp>
#include <weft/core.hpp>

#include "nic_model/control.hpp"

inline constexpr const char* kModelFile = "libnic_model.so";

inline void report(const std::string& name, double value) {
  std::printf("%s %.2f\n", name.c_str(), value);
  std::fflush(stdout);
}

inline void require(bool holds, const std::string& timeoutReport) {
  if (!holds) throw std::runtime_error(timeoutReport);
}

/// The status for `main`.
template <class Body>
int statusOf(Body body) {
  try {
    body();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}

/// The model of this program's build, in the place of libibverbs. Make it before any endpoint.
class NicModel {
 public:
  NicModel() {
    const auto path = std::filesystem::canonical("/proc/self/exe").parent_path().parent_path() / "lib" / kModelFile;
    library_ = dlopen(path.c_str(), RTLD_NOW);
    if (library_ == nullptr) throw std::runtime_error(dlerror());
    setenv("WEFT_IBV_SO", path.c_str(), 1);
    unsetenv("WEFT_HCA_DEVICES");
    setenv("WEFT_TIMEOUT", "30", 0);
  }

  NicModelCounters counters() const {
    NicModelCounters counted{};
    reinterpret_cast<decltype(&nic_model_counters)>(dlsym(library_, "nic_model_counters"))(&counted);
    return counted;
  }

  void pause(bool paused) const {
    reinterpret_cast<decltype(&nic_model_pause)>(dlsym(library_, "nic_model_pause"))(paused ? 1 : 0);
  }

 private:
  void* library_;
};

/// A sender with a `source`, and a receiver with an `inbox`, both on one device.
class NicRig {
 public:
  using Mode = weft::EndpointConfig::Ib::Mode;

  NicRig(weft::Device device, Mode mode, size_t bytes)
      : source(device, bytes), inbox(device, bytes), ranks_(meet()), config_(kNic, device) {
    config_.ib.mode = mode;
    local = ranks_[0].registerMemory(source.data(), bytes, kNic);
    exposed_ = ranks_[1].registerMemory(inbox.data(), bytes, kNic);
    ranks_[1].sendMemory(exposed_, 0);
    remote = ranks_[0].recvMemory(1).get();
  }

  /// The sender's end of a new connection.
  weft::Connection connect() {
    const auto sending = ranks_[0].connect(config_, 1);
    receiving_.push_back(ranks_[1].connect(config_, 0).get());
    return sending.get();
  }

  const weft::Buffer source;
  const weft::Buffer inbox;
  weft::RegisteredMemory local;
  weft::RegisteredMemory remote;

 private:
  static constexpr weft::Transport kNic = weft::Transport::IB0;

  static std::vector<weft::Communicator> meet() {
    weft::UniqueId id;
    require(getentropy(id.data(), id.size()) == 0, "there are no random bytes");
    const auto join = [&](int rank) {
      const auto bootstrap = std::make_shared<weft::TcpBootstrap>(rank, 2);
      bootstrap->initialize(id);
      return weft::Communicator(bootstrap);
    };
    auto receiver = std::async(std::launch::async, join, 1);
    return {join(0), receiver.get()};
  }

  std::vector<weft::Communicator> ranks_;
  weft::EndpointConfig config_;
  weft::RegisteredMemory exposed_;
  std::vector<weft::Connection> receiving_;
};
