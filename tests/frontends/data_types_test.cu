// MSCCL++'s vectors and narrow floats, against arithmetic in `double` that shares no code with them.

#include <cmath>
#include <mscclpp/core.hpp>

#include "channel/kernel.hpp"

#if WEFT_COMPILES_KERNELS

namespace weft::test::data_types {
namespace {

template <class Vector, class Storage, size_t kBytes>
constexpr bool kHasLayout = std::is_same_v<decltype(Vector::storage), Storage> && sizeof(Vector) == kBytes &&
                            alignof(Vector) == kBytes && Vector::Size * sizeof(typename Vector::ElementType) == kBytes;

static_assert(kHasLayout<mscclpp::i32x1, int32_t, 4> && kHasLayout<mscclpp::i32x4, int4, 16> &&
              kHasLayout<mscclpp::u32x2, uint2, 8> && kHasLayout<mscclpp::f64x1, double, 8> &&
              kHasLayout<mscclpp::f32x4, float4, 16> && kHasLayout<mscclpp::f32x16, mscclpp::Words<64>, 64> &&
              kHasLayout<mscclpp::u8x2, uint16_t, 2> && kHasLayout<mscclpp::u8x4, uint32_t, 4> &&
              kHasLayout<mscclpp::f16x2, __half2, 4> && kHasLayout<mscclpp::f16x4, uint2, 8> &&
              kHasLayout<mscclpp::bf16x2, __bfloat162, 4> && kHasLayout<mscclpp::bf16x8, uint4, 16> &&
              kHasLayout<mscclpp::f8_e4m3b15x2, __fp8x2_e4m3b15, 2> && kHasLayout<mscclpp::f8_e4m3b15x16, uint4, 16>);
#if defined(__FP8_TYPES_EXIST__)
static_assert(kHasLayout<mscclpp::f8_e4m3x4, __fp8x4_e4m3, 4> && kHasLayout<mscclpp::f8_e5m2x2, __fp8x2_e5m2, 2>);
#endif

struct Encoding {
  const char* name;
  int bits;
  int mantissaBits;
  int bias;
  uint32_t largestFinite;
  bool hasInfinity;
  uint32_t largestResult;  ///< Of a conversion. If that is the code of infinity, it does not saturate.

  uint32_t sign() const { return 1U << (bits - 1); }

  /// As if no code were special.
  double magnitudeOf(uint32_t code) const {
    const int exponent = static_cast<int>(code >> mantissaBits);
    const uint32_t mantissa = code % (1U << mantissaBits) + (exponent != 0 ? 1U << mantissaBits : 0);
    return std::ldexp(mantissa, std::max(exponent, 1) - bias - mantissaBits);
  }

  double valueOf(uint32_t code) const {
    const uint32_t rest = code % sign();
    if (rest > largestFinite + (hasInfinity ? 1 : 0)) return NAN;
    return (code >= sign() ? -1 : 1) * (rest > largestFinite ? INFINITY : magnitudeOf(rest));
  }

  /// The nearest value, and of two the one with the even code.
  double rounded(double value, uint32_t largest) const {
    if (std::isnan(value)) return largestFinite + 1 == sign() ? valueOf(largest) : value;
    uint32_t below = 0;
    for (uint32_t step = sign() / 2; step != 0; step /= 2) {
      if (below + step < largest && magnitudeOf(below + step) <= std::fabs(value)) below += step;
    }
    const double middle = (magnitudeOf(below) + magnitudeOf(below + 1)) / 2;
    const bool up = std::fabs(value) > middle || (std::fabs(value) == middle && below % 2 == 1);
    return std::copysign(valueOf(below + (up ? 1 : 0)), value);
  }
};

template <class Vector>
struct Sample {
  using Floats = mscclpp::VectorType<float, Vector::Size>;

  Floats given, widened;
  Vector left, right, clippedSum, sum, least, narrowed, clipped;
};

template <class Vector>
struct Compute {
  Sample<Vector>* samples;
  uint32_t count;

  MSCCLPP_HOST_DEVICE_INLINE bool operator()(Lane lane) const {
    for (uint32_t index = lane.id; index < count; index += lane.count) {
      Sample<Vector>& each = samples[index];
      each.clippedSum = each.left + each.right;
      each.sum = mscclpp::operator+ <false>(each.left, each.right);
      each.least = mscclpp::min(each.left, each.right);
      each.widened = mscclpp::to<typename Sample<Vector>::Floats>(each.left);
      each.narrowed = mscclpp::to<Vector>(each.given);
      for (int i = 0; i < Vector::Size; ++i) each.clipped[i] = mscclpp::clip(each.left[i]);
    }
    return true;
  }
};

bool isSame(double a, double b) { return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b); }

/// Tries every code on the left. Of 8 bits, it meets every code on the right.
template <class Vector>
void checkFloats(const Rank& self, const Encoding& encoding, bool clips) {
  using Element = typename Vector::ElementType;
  using Code = std::conditional_t<sizeof(Element) == 1, uint8_t, uint16_t>;
  constexpr uint32_t kElements = 65536;
  constexpr uint32_t kSize = Vector::Size;
  std::vector<Sample<Vector>> samples(kElements / kSize);
  for (uint32_t i = 0; i < kElements; ++i) {
    Sample<Vector>& each = samples[i / kSize];
    // Of 16 bits, half of the pairs are near each other, so that their sums round and overflow.
    const uint32_t other = i % 2 == 0 ? i + i % 1021 : i * 40503;
    each.left[i % kSize] = mscclpp::bit_cast<Element>(static_cast<Code>(i));
    each.right[i % kSize] = mscclpp::bit_cast<Element>(static_cast<Code>(sizeof(Code) == 1 ? i >> 8U : other));
    // These have few bits, so that there are ties, and every exponent.
    each.given[i % kSize] = mscclpp::bit_cast<float>(i << 16U | (i % 5 == 0 ? 0 : 0x10000U >> (i % 7 + 1)));
  }
  const size_t bytes = samples.size() * sizeof samples[0];
  const Block block = Block::buffer(self, bytes);
  block.write(bytesOf(samples));
  ASSERT_TRUE(
      Kernel<Compute<Vector>>(self)({reinterpret_cast<Sample<Vector>*>(block.data()), kElements / kSize}, 1024));
  std::memcpy(static_cast<void*>(samples.data()), block.read().data(), bytes);

  const uint32_t largest = encoding.largestResult;
  const uint32_t largestClipped = clips ? encoding.largestFinite : largest;
  for (uint32_t i = 0; i < kElements; ++i) {
    const Sample<Vector>& each = samples[i / kSize];
    const auto valueIn = [&](const Vector& vector) {
      return encoding.valueOf(mscclpp::bit_cast<Code>(vector[i % kSize]));
    };
    const double left = valueIn(each.left);
    const double right = valueIn(each.right);
    const char* wrong = nullptr;
    if (!isSame(valueIn(each.sum), encoding.rounded(left + right, largest))) wrong = "sum";
    if (!isSame(valueIn(each.clippedSum), encoding.rounded(left + right, largestClipped))) wrong = "clipped sum";
    if (!isSame(valueIn(each.least) + 0.0, std::fmin(left, right) + 0.0)) wrong = "minimum";  // Either zero will do.
    if (!isSame(each.widened[i % kSize], left)) wrong = "widening";
    if (!isSame(valueIn(each.narrowed), encoding.rounded(each.given[i % kSize], largest))) wrong = "narrowing";
    if (!isSame(valueIn(each.clipped), clips ? encoding.rounded(left, largestClipped) : left)) wrong = "clip";
    ASSERT_EQ(wrong, nullptr) << encoding.name << ", element " << i << ": " << left << " and " << right;
  }
}

/// What the floats' test leaves out, with values worked out by hand.
struct UseMembers {
  MSCCLPP_HOST_DEVICE_INLINE bool operator()(Lane /*lane*/) const {
    using namespace mscclpp;
    const u8x4 bytes(0x01ff8003U);
    const u8x4 others(0x02027f01U);
    bool right = uint32_t{bytes + others} == 0x0301ff04U && uint32_t{mscclpp::min(bytes, others)} == 0x01027f01U;

    f32x4 floats(make_float4(-3, 2.5F, 300, 1));
    right &= floats.words[3] == 0x3f800000U && floats[size_t{1}] == 2.5F && static_cast<float*>(floats)[2] == 300;
    right &= to<u8x4>(floats).storage == 0x01ff0200U && to<i32x4>(floats).storage.x == -3;
    right &= bit_cast<uint2>(to<f16x4>(floats)).x == 0x4100c200U;

    const f32x2 pair(make_float2(1.5F, -2));
    const float2 sum = pair + f32x2(make_float2(0.25F, 8));
    right &= sum.x == 1.75F && sum.y == 6 && mscclpp::min(pair, f32x2(sum))[1] == -2 && mscclpp::min(-4, 3) == -4;
    right &= bit_cast<uint32_t>(clip(bit_cast<__half2>(0xfc003c00U))) == 0xfbff3c00U;

    const __fp8_e4m3b15 quarter(0.25F);
    right &= quarter.__x == 0x68 && (quarter + quarter).__x == 0x70 && __fp8_e4m3b15::fromRaw(0xff) == -1.875F;
    return right;
  }
};

class DataTypes : public LayoutTest {};
WEFT_INSTANTIATE(DataTypes, kCpuThreads, kGpuThreads);

TEST_P(DataTypes, VectorsAddCompareAndConvertByElement) {
  run(1, [](Rank& self) {
    EXPECT_TRUE(Kernel<UseMembers>(self)({}));
    checkFloats<mscclpp::f16x4>(self, {"f16", 16, 10, 15, 0x7bff, true, 0x7c00}, true);
    checkFloats<mscclpp::bf16x2>(self, {"bf16", 16, 7, 127, 0x7f7f, true, 0x7f80}, false);
    checkFloats<mscclpp::f8_e4m3b15x4>(self, {"e4m3b15", 8, 3, 15, 0x7f, false, 0x77}, false);
#if defined(__FP8_TYPES_EXIST__)
    checkFloats<mscclpp::f8_e4m3x4>(self, {"e4m3", 8, 3, 7, 0x7e, false, 0x7e}, false);
    checkFloats<mscclpp::f8_e5m2x2>(self, {"e5m2", 8, 2, 15, 0x7b, true, 0x7b}, true);
#endif
  });
}

}  // namespace
}  // namespace weft::test::data_types

#endif
