#pragma once

// What a reduction must give, worked out the slow and obvious way, with none of the library's code.

#include <weft/data_type.hpp>

#include "support/memory.hpp"

namespace weft::test {

const std::vector<DataType>& allTypes();
const std::vector<ReduceOp>& allOps();

/// `inputs` are in rank order.
Bytes reduceSlowly(const std::vector<Bytes>& inputs, DataType type, ReduceOp op);

/// Mostly values near 1 of both signs, whose sum depends on the order, and some random bits: NaN, infinities,
/// subnormals and zeros of both signs.
Bytes sampleInput(size_t count, DataType type, uint64_t seed);

}  // namespace weft::test
