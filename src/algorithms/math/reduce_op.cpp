#include <array>
#include <bit>
#include <weft/device/team/reduce_op.hpp>

namespace weft::detail {

namespace {

/// What a sum over `ranks` ranks is divided by while it is only a part of an average. It travels in the elements' own
/// type, where the sum itself might not fit.
uint32_t partialDivisor(DataType type, uint32_t ranks) {
  return withFormat(type, [ranks](auto format) -> uint32_t {
    using Format = decltype(format);
    if constexpr (std::is_integral_v<typename Format::Wide>) {
      return 1;
    } else if constexpr (Format::kHasFullRange) {
      return std::bit_ceil(ranks);  // Dividing by a power of two is exact.
    } else {
      return ranks;  // Subnormals are common in these types, and a larger divisor would cost them bits.
    }
  });
}

}  // namespace

Rule Rule::of(DataType type, ReduceOp op, Coverage coverage, int teamSize) {
  using enum Combine;
  constexpr std::array kByOp{Add, Multiply, Pick, Pick, Add, Bitwise, Bitwise, Bitwise};
  Rule rule{.combine = kByOp[static_cast<size_t>(op)],
            .isSigned = type == DataType::Int8 || type == DataType::Int32 || type == DataType::Int64,
            .op = op,
            .divisor = 1,
            .firstWeight = 1,
            .otherWeight = 1};
  if (op != ReduceOp::Average) return rule;
  rule.divisor = coverage.ranks == teamSize ? teamSize : partialDivisor(type, coverage.ranks);
  if (coverage.ranksOfFirst > 0) {
    rule.firstWeight = partialDivisor(type, coverage.ranksOfFirst);
    rule.otherWeight = partialDivisor(type, coverage.ranks - coverage.ranksOfFirst);
  }
  return rule;
}

}  // namespace weft::detail
