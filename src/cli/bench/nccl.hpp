#pragma once

#include "cli/bench/library.hpp"
#include "cli/bench/rig.hpp"

namespace weft::cli {

/// A communicator of the real NCCL, on the current device.
class Nccl {
 public:
  /// Loads the library and returns its version, as "2.32.3". Throws if it cannot serve these options.
  static std::string check(const BenchOptions& options);

  Nccl(const BenchOptions& options, Ranks& ranks);
  ~Nccl();
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;

  const std::string& name() const { return name_; }
  /// Collective. Memory registered as a symmetric window, which lives as long as this object.
  void* allocateWindow(size_t bytes);
  void sumHalves(const void* in, void* out, size_t count, Stream stream) const;

 private:
  template <class... Arguments>
  void call(const char* function, Arguments... arguments) const;
  void require(int result, const char* function) const;

  Library library_;
  std::string name_;
  void* communicator_ = nullptr;
  int (*allReduce_)(const void*, void*, size_t, int, int, void*, Stream);
  std::vector<std::pair<void*, void*>> windows_;
};

}  // namespace weft::cli
