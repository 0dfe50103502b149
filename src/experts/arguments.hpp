#pragma once

// Checks a call's arguments, and puts them into its step. All throw for bad ones.

#include "experts/step.hpp"

namespace weft::detail::experts {

/// Collects a call's arrays, for the team to check.
class Arrays {
 public:
  /// An array of `count` elements of `size` bytes, to which it must be aligned.
  template <class T>
  T* required(T* data, uint64_t count, size_t size, const char* name) {
    add(data, count, size, name);
    return data;
  }
  template <class T>
  T* optional(T* data, uint64_t count, size_t size, const char* name) {
    return data != nullptr ? required(data, count, size, name) : nullptr;
  }
  /// Those from here on are outputs.
  void beginOutputs() { firstOutput_ = list_.size(); }

  /// Throws unless the team's device can use them all.
  void checkWith(const Team& team, Stream stream) const;
  template <size_t kMost>
  void listOutputs(Range (&outputs)[kMost]) const {
    for (size_t index = firstOutput_; index < list_.size(); ++index) outputs[index - firstOutput_] = list_[index].range;
  }

 private:
  struct Entry {
    Range range;
    const char* name;
  };

  void add(const void* data, uint64_t count, size_t size, const char* name);

  std::vector<Entry> list_;
  size_t firstOutput_ = SIZE_MAX;
};

void takeInput(DispatchStep& step, Arrays& arrays, const DispatchInput& input, const ExpertOptions& options);
void takeInput(CombineStep& step, Arrays& arrays, const CombineInput& input, const ExpertOptions& options);
// These follow `takeInput`.
void takeOutput(DispatchStep& step, Arrays& arrays, const DispatchOutput& output);
void takeOutput(DispatchStep& step, Arrays& arrays, const ExpertCounts& counts);
void takeOutput(CombineStep& step, Arrays& arrays, const CombineOutput& output);

CountStep countStepOf(Arrays& arrays, const Routing& routing, int ranks, const RoutingCounts& counts);
/// Once the step has its output.
ExpertHandle handleOf(const DispatchStep& step);

}  // namespace weft::detail::experts
