#pragma once

// What a reduction must give, worked out the slow and obvious way, with none of the library's code.

#include <weft/data_type.hpp>

#include "support/memory.hpp"

namespace weft::test {

const std::vector<DataType>& allTypes();
const std::vector<ReduceOp>& allOps();

/// The ranks of each island: up to 16 of one host, in rank order. Islands are in the order of their lowest ranks.
using Islands = std::vector<std::vector<int>>;
/// `hosts` has each rank's host, or is empty if there is only one.
Islands islandsOf(size_t ranks, const std::vector<int>& hosts);

/// The reduction of one element over some of the ranks.
struct PartialResult {
  uint64_t bits;
  int ranks;
};

/// Joins the results of the islands in the order that Weft promises. `join(left, right)` gives the bits of two as one.
template <class Join>
uint64_t joinIslands(std::vector<PartialResult> values, const Join& join) {
  while (values.size() > 1) {
    // The first round leaves a power of two, and each later one half of that.
    size_t left = 1;
    while (2 * left < values.size()) left *= 2;
    const size_t pairs = values.size() - left;
    std::vector<PartialResult> next;
    next.reserve(values.size());
    for (size_t i = 0; i < 2 * pairs; i += 2) {
      next.push_back({join(values[i], values[i + 1]), values[i].ranks + values[i + 1].ranks});
    }
    next.insert(next.end(), values.begin() + static_cast<ptrdiff_t>(2 * pairs), values.end());
    values = std::move(next);
  }
  return values.front().bits;
}

/// `inputs` are in rank order.
Bytes reduceSlowly(const std::vector<Bytes>& inputs, DataType type, ReduceOp op, const std::vector<int>& hosts = {});

/// The values, rounded to a floating-point type.
Bytes floatsOf(const std::vector<double>& values, DataType type);
std::vector<double> valuesOfFloats(const Bytes& bytes, DataType type);

/// Mostly values near 1 of both signs, whose sum depends on the order. Some are so large that their sum overflows, and
/// some are random bits, NaN, infinities, subnormals and zeros of both signs.
Bytes sampleInput(size_t count, DataType type, uint64_t seed);

}  // namespace weft::test
