#pragma once

// What every kernel of an all-reduce with an RMSNorm does at its start and its end.

#include <weft/device/team/call_check.hpp>
#include <weft/device/team/formats.hpp>
#include <weft/rms_norm.hpp>

#include "algorithms/rms_norm/row_threads.hpp"

namespace weft::detail {

/// A call's arguments, as a kernel has them. The call itself has the input and the output.
struct NormArguments {
  struct Output {
    char* data;
    uint64_t bytes;
  };

  /// What the ranks must agree on, besides the signature, which has the shape. Adding 0 makes -0 the same as 0.
  WEFT_DEVICE_INLINE uint64_t epsBits() const { return bitCast<uint32_t>(norm.eps + 0.0F); }

  RmsNorm norm;
  uint64_t tokens;
  uint32_t rowBytes;
  RowSharing sharing;
  bool isWhole;            ///< The rows of all arrays are whole, aligned vectors.
  Output otherOutputs[3];  ///< A fault poisons these too.
};

struct PoisonNormOutputs {
  WEFT_DEVICE_INLINE void operator()() const {
    WEFT_NO_UNROLL
    for (const NormArguments::Output& output : arguments.otherOutputs) poison(output.data, output.bytes);
  }

  const NormArguments& arguments;
};

WEFT_DEVICE_INLINE bool hasSameEps(const TeamView& team, const KernelCall& call, Epoch epoch, int peer,
                                   const NormArguments& arguments) {
  return hasSameParameters(team, call, epoch, peer, arguments.epsBits(), FaultCause::DifferentEps);
}

WEFT_DEVICE_INLINE void sendNormHeaders(const TeamView& team, const KernelCall& call, Epoch epoch,
                                        const NormArguments& arguments) {
  const Placement none{};
  sendParameters(team, epoch, arguments.epsBits());
  sendHeaders(team, call, &none, epoch);
}

WEFT_DEVICE_INLINE bool checkSameNorm(const TeamView& team, const KernelCall& call, Epoch epoch,
                                      const NormArguments& arguments) {
  sendNormHeaders(team, call, epoch, arguments);
  return checkSameCall(team, epoch, [&](int peer) { return hasSameEps(team, call, epoch, peer, arguments); });
}

}  // namespace weft::detail
