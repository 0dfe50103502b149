#include "rms_norm.hpp"

#include <fmt/ranges.h>

#include <algorithm>

namespace weft::python {

namespace {

using Shape = std::vector<int64_t>;

float numberOf(NumberArgument given, const char* name) {
  float number = 0;
  if (!nb::try_cast(given, number)) reject(fmt::format("{} must be a number, not {}", name, nb::repr(given).c_str()));
  return number;
}

Fp8Scales fp8ScalesOf(QuantizeArgument given) {
  if (given.is_none()) return Fp8Scales::None;
  const std::string name = nb::repr(given).c_str();
  if (name == "'given'") return Fp8Scales::Given;
  if (name == "'per_token'") return Fp8Scales::PerToken;
  if (name == "'per_group'") return Fp8Scales::PerGroup;
  reject("quantize must be None, 'given', 'per_token' or 'per_group', not " + name);
}

}  // namespace

bool NormArguments::hasOtherLibraryThan(ArrayArgument x) const {
  return std::ranges::any_of(std::array{residual, weight, residualOut, quantized, scales},
                             [&](ArrayArgument each) { return !each.is_none() && !each.type().is(x.type()); });
}

std::unique_ptr<NormOperands> normOperandsOf(const NormArguments& given, const Array& x, const Array& out,
                                             const Device& device, Stream stream) {
  const Shape shape = x.shape();
  const std::string type = x.typeName();
  if (type != "float16" && type != "bfloat16" && type != "float32")
    reject("x must hold float16, bfloat16 or float32, not " + type);
  if (shape.empty() || shape.back() == 0) reject(fmt::format("x has the shape {}, and so no hidden size", shape));
  const auto expect = [&](const Array& array, const char* role, const std::string& wantedType, const Shape& wanted) {
    // Scales may have further axes of length 1.
    const auto withoutOnes = [](Shape lengths) {
      std::erase(lengths, 1);
      return lengths;
    };
    if (array.typeName() == wantedType && withoutOnes(array.shape()) == withoutOnes(wanted)) return;
    reject(fmt::format("{} is {} {}, but for an x of {} {} it must be {} {}", role, array.typeName(), array.shape(),
                       type, shape, wantedType, wanted));
  };
  auto operands = std::make_unique<NormOperands>();
  const auto take = [&](ArrayArgument object, const char* role, Access access, const std::string& wantedType,
                        const Shape& wanted) {
    const Array& array = operands->arrays.emplace_back(object, role, access, &device, stream);
    expect(array, role, wantedType, wanted);
    return array.data();
  };

  expect(out, "out", type, shape);
  RmsNorm& norm = operands->norm;
  norm.hidden = shape.back();
  norm.weight = take(given.weight, "weight", Access::Read, type, {shape.back()});
  norm.eps = numberOf(given.eps, "eps");
  norm.weightBias = numberOf(given.weightBias, "weight_bias");
  if (given.residualOut.is_none()) {
    if (given.residual.is_none()) reject("without a residual, the sum needs a residual_out");
    norm.residual = norm.residualOut = take(given.residual, "residual", Access::Write, type, shape);
  } else {
    if (!given.residual.is_none()) norm.residual = take(given.residual, "residual", Access::Read, type, shape);
    norm.residualOut = take(given.residualOut, "residual_out", Access::Write, type, shape);
  }

  norm.fp8Scales = fp8ScalesOf(given.quantize);
  const bool quantizes = norm.fp8Scales != Fp8Scales::None;
  if (quantizes == given.quantized.is_none() || quantizes == given.scales.is_none())
    reject("quantize, quantized and scales go together");
  if (!quantizes) return operands;
  norm.quantized = take(given.quantized, "quantized", Access::Write, "float8_e4m3fn", shape);
  const int64_t tokens = static_cast<int64_t>(x.count()) / shape.back();
  if (norm.fp8Scales == Fp8Scales::Given) {
    norm.scales = take(given.scales, "scales", Access::Read, "float32", {1});
  } else if (norm.fp8Scales == Fp8Scales::PerToken) {
    norm.scales = take(given.scales, "scales", Access::Write, "float32", {tokens});
  } else {
    const Shape packed{detail::divideUp<int64_t>(shape.back(), 4 * RmsNorm::kGroup),
                       detail::roundUp<int64_t>(tokens, 4)};
    norm.scales = take(given.scales, "scales", Access::Write, "int32", packed);
  }
  return operands;
}

}  // namespace weft::python
