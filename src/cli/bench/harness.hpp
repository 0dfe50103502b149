#pragma once

#include <functional>
#include <memory>
#include <string>
#include <weft/team.hpp>

#include "cli/bench/call.hpp"

namespace weft::cli {

/// The norm that a program would run after an all-reduce, in `BFloat16`. A row is whole vectors of 16 bytes.
struct SeparateNorm {
  void* rows;  ///< Has the sums, and gets the norm.
  size_t tokens;
  RmsNorm norm;
};

/// One rank's memory and work on its device.
class Harness {
 public:
  virtual ~Harness() = default;

  /// Plain memory, which lives as long as this object.
  virtual void* allocate(size_t bytes) = 0;
  virtual void fill(void* buffer, const Pattern& pattern) = 0;
  virtual uint64_t countWrong(const void* buffer, const Pattern& pattern) = 0;
  /// Between the host's memory and this device's, in either direction. It waits for the copy.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  virtual void start(const SeparateNorm& call) = 0;
  virtual Stream stream() const { return {}; }
  /// Waits for the work so far.
  virtual void finish() {}
};

class GpuHarness : public Harness {
 public:
  /// Makes a graph of what `work` starts, and returns the function that replays it.
  virtual std::function<void()> capture(const std::function<void()>& work) = 0;
  virtual void launchEmptyKernel() = 0;
  /// Of the whole GPU.
  virtual double freeMiB() const = 0;
};

std::unique_ptr<Harness> makeCpuHarness();
/// Makes `gpu` the thread's current device.
std::unique_ptr<GpuHarness> makeGpuHarness(int gpu);

/// 0 where this host or this build has none.
int countGpus();
inline constexpr const char* kNoGpu = "there is no GPU, or this Weft was built without one; try --device cpu";

struct GpuFacts {
  std::string name;
  std::string uniqueId;
  bool underMps;
};

GpuFacts describeGpu(int gpu);

}  // namespace weft::cli
