#pragma once

#include <span>
#include <weft/device/team/rule.hpp>

namespace weft::detail {

/// In the order of `WEFT_CPU_VECTORS`'s choices.
enum class VectorSet { Baseline, Avx2, Avx512 };

/// The widest set that this processor has.
VectorSet widestVectorSet();

/// Reduces `bytes` of each source, in their order, into every target. A target may be one of the sources.
using CpuReduce = void (*)(std::span<const char* const> sources, std::span<char* const> targets, size_t bytes,
                           Rule rule);

CpuReduce findCpuReduce(DataType type, Combine combine, VectorSet vectors);

/// Rounds to nearest and keeps subnormals while it lives, whatever the program has asked of the processor.
class StrictFloatingPoint {
 public:
  StrictFloatingPoint();
  ~StrictFloatingPoint();
  StrictFloatingPoint(const StrictFloatingPoint&) = delete;
  StrictFloatingPoint& operator=(const StrictFloatingPoint&) = delete;

 private:
  uint64_t saved_;
};

}  // namespace weft::detail
