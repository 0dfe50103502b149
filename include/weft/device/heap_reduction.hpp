#pragma once

// Reduces a heap team's operands 8 bytes at a time, with the formats, the operations and the order of `Team`.

#include <weft/device/heap_team_state.hpp>
#include <weft/device/team/reduce_op.hpp>

// NOLINTBEGIN(bugprone-reserved-identifier, clang-diagnostic-reserved-identifier, readability-identifier-naming)
struct __half;
struct __nv_bfloat16;
// NOLINTEND(bugprone-reserved-identifier, clang-diagnostic-reserved-identifier, readability-identifier-naming)

namespace weft::detail {

template <class GivenFormat, DataType kGivenType>
struct FloatElement {
  using Format = GivenFormat;
  static constexpr auto kType = static_cast<uint32_t>(kGivenType);
};

/// How `T` is reduced, and its number in a `HeapCall`.
template <class T>
struct ReducedElement {
  static_assert(std::is_integral_v<T> && !std::is_same_v<T, bool> && kIsWord<T>,
                "a reduction takes integers, float, double, __half or __nv_bfloat16");

  using Format = Integer<std::conditional_t<sizeof(T) == 8, uint64_t, WordOf<T>>>;
  static constexpr uint32_t kType = (std::is_signed_v<T> ? 0 : 1) + (sizeof(T) == 1   ? uint32_t{0}
                                                                     : sizeof(T) == 2 ? HeapCall::kInt16
                                                                                      : uint32_t{sizeof(T) / 2});
  static_assert(static_cast<int>(DataType::Int32) == 2 && static_cast<int>(DataType::UInt64) == 5);
};
template <>
struct ReducedElement<float> : FloatElement<Float32, DataType::Float32> {};
template <>
struct ReducedElement<double> : FloatElement<Float64, DataType::Float64> {};
template <>
struct ReducedElement<__half> : FloatElement<Float16, DataType::Float16> {};
template <>
struct ReducedElement<__nv_bfloat16> : FloatElement<BFloat16, DataType::BFloat16> {};

/// So many operands are loaded at once.
inline constexpr int kTermsAtOnce = 4;

template <class Format>
class WordReduction {
 public:
  WEFT_DEVICE_INLINE WordReduction(const HeapTeamState& team, Rule rule)
      : terms_(team.terms), size_(team.size), rule_(rule) {}

  /// `read(members, words)` loads a word of each of those, and says whether it could.
  template <class Read>
  WEFT_DEVICE_INLINE bool run(Read read, uint64_t& result) const {
    uint64_t pending[ReductionTerm::kMostPending];
    int waiting = 0;
    bool beginsIsland = true;
    Elements sum{};
    WEFT_NO_UNROLL
    for (int first = 0; first < size_; first += kTermsAtOnce) {
      uint32_t members[kTermsAtOnce];
      uint64_t words[kTermsAtOnce];
      WEFT_UNROLL
      for (int k = 0; k < kTermsAtOnce; ++k) {
        const int index = smaller(first + k, size_ - 1);
        members[k] = terms_ != nullptr ? terms_[index].member : index;
      }
      if (!read(members, words)) return false;
      if (terms_ == nullptr && rule_.combine == Combine::Add) {  // The usual case needs no branch for each operand.
        sum = first == 0 ? widen(words[0]) : combinedBy<Combine::Add>(sum, widen(words[0]));
        WEFT_UNROLL
        for (int k = 1; k < kTermsAtOnce; ++k) {
          if (first + k < size_) sum = combinedBy<Combine::Add>(sum, widen(words[k]));
        }
        continue;
      }
      WEFT_NO_UNROLL
      for (int index = first; index < smaller(first + kTermsAtOnce, size_); ++index) {
        sum = beginsIsland ? widen(words[0]) : combined(sum, widen(words[0]));
        WEFT_UNROLL
        for (int k = 1; k < kTermsAtOnce; ++k) words[k - 1] = words[k];  // An index would put them into memory.
        beginsIsland = terms_ != nullptr && terms_[index].endsIsland;
        if (!beginsIsland) continue;
        for (int joins = terms_[index].joins; joins > 0; --joins) {
          sum = combined(widen(pending[--waiting]), widen(narrow(sum)));
        }
        pending[waiting++] = narrow(sum);
      }
    }
    result = narrow(sum);
    return true;
  }

 private:
  using Stored = typename Format::Stored;
  using Wide = typename Format::Wide;
  static constexpr uint32_t kBits = 8 * sizeof(Stored);
  static constexpr uint32_t kCount = 64 / kBits;

  struct Elements {
    Wide values[kCount];
  };

  WEFT_DEVICE_INLINE static Elements widen(uint64_t word) {
    Elements elements;
    WEFT_UNROLL
    for (uint32_t k = 0; k < kCount; ++k) elements.values[k] = Format::widen(static_cast<Stored>(word >> k * kBits));
    return elements;
  }

  WEFT_DEVICE_INLINE static uint64_t narrow(const Elements& elements) {
    uint64_t word = 0;
    WEFT_UNROLL
    for (uint32_t k = 0; k < kCount; ++k) word |= uint64_t{Format::narrow(elements.values[k])} << k * kBits;
    return word;
  }

  template <Combine kHow>
  WEFT_DEVICE_INLINE Elements combinedBy(Elements first, const Elements& second) const {
    WEFT_UNROLL
    for (uint32_t k = 0; k < kCount; ++k) first.values[k] = combine<kHow>(first.values[k], second.values[k], rule_);
    return first;
  }

  WEFT_DEVICE_INLINE Elements combined(const Elements& first, const Elements& second) const {
    if (rule_.combine == Combine::Add) return combinedBy<Combine::Add>(first, second);
    if (rule_.combine == Combine::Multiply) return combinedBy<Combine::Multiply>(first, second);
    if constexpr (std::is_integral_v<Wide>) {
      if (rule_.combine == Combine::Bitwise) return combinedBy<Combine::Bitwise>(first, second);
    }
    return combinedBy<Combine::Pick>(first, second);
  }

  const ReductionTerm* terms_;
  int size_;
  Rule rule_;
};

}  // namespace weft::detail
