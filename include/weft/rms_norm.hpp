#pragma once

// What follows the sum in `Team::allReduceRmsNorm`. See docs/rms-norm.md.

#include <cstddef>
#include <cstdint>

namespace weft {

/// Where the scales of an FP8 output come from.
enum class Fp8Scales : uint8_t {
  None,      ///< There is no such output.
  Given,     ///< One `float`, which is read when the call runs.
  PerToken,  ///< The call writes a `float` for each token.
  /// It writes a power of two for each `RmsNorm::kGroup` elements, as its biased exponent. Four groups make an
  /// `int32_t`, and these lie as [groups / 4][tokens], with the groups and the tokens rounded up to a multiple of 4.
  PerGroup,
};

/// The arrays are on the team's device. But for the last two, they have the call's type.
struct RmsNorm {
  static constexpr size_t kMostHidden = size_t{1} << 24U;
  static constexpr size_t kGroup = 128;

  /// The size of `scales`.
  constexpr size_t scaleBytes(size_t tokens) const {
    if (fp8Scales == Fp8Scales::None) return 0;
    if (fp8Scales == Fp8Scales::PerGroup) return (hidden + 4 * kGroup - 1) / (4 * kGroup) * ((tokens + 3) / 4 * 4) * 4;
    return (fp8Scales == Fp8Scales::Given ? 1 : tokens) * sizeof(float);
  }

  size_t hidden = 0;               ///< The elements of a token.
  const void* weight = nullptr;    ///< [hidden]
  const void* residual = nullptr;  ///< [tokens, hidden], or null for none.
  void* residualOut = nullptr;     ///< Required. Gets the sum with any residual, and may be that or the input.
  float eps = 1e-6F;
  float weightBias = 0;  ///< Is added to each weight. Gemma has 1.
  Fp8Scales fp8Scales = Fp8Scales::None;
  void* quantized = nullptr;  ///< [tokens, hidden] of `Float8E4M3`.
  void* scales = nullptr;
};

}  // namespace weft
