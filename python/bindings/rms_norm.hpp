#pragma once

// The arguments that `Team.all_reduce_rms_norm` has beyond those of an all-reduce.

#include "array.hpp"

namespace weft::python {

inline constexpr auto kNumberName = nb::detail::const_name("float");
inline constexpr auto kQuantizeName = nb::detail::const_name("weft._types.Fp8Scales");
using NumberArgument = Named<kNumberName>;
using QuantizeArgument = Named<kQuantizeName>;

struct NormArguments {
  bool hasOtherLibraryThan(ArrayArgument x) const;

  ArrayArgument residual;
  ArrayArgument weight;
  NumberArgument eps;
  ArrayArgument residualOut;
  NumberArgument weightBias;
  QuantizeArgument quantize;
  ArrayArgument quantized;
  ArrayArgument scales;
};

struct NormOperands {
  RmsNorm norm;
  std::vector<Array> arrays;  ///< Those that it points to.
};

/// Throws unless the arrays have the shapes and types that go with `x`.
std::unique_ptr<NormOperands> normOperandsOf(const NormArguments& given, const Array& x, const Array& out,
                                             const Device& device, Stream stream);

}  // namespace weft::python
