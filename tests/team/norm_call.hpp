#pragma once

// An all-reduce with a residual and an RMSNorm, and what the slow and obvious way makes of it.

#include <map>

#include "support/oracle.hpp"

namespace weft::test {

struct NormProblem {
  size_t tokens = 3;
  size_t hidden = 300;
  DataType type = DataType::BFloat16;
  Fp8Scales fp8Scales = Fp8Scales::None;
  float eps = 1e-5F;
  float weightBias = 0;
  bool hasResidual = true;
  bool isInPlace = true;
  size_t skew = 0;
  size_t firstToken = 0;  ///< A row's values depend only on its number.
};

struct NormOutputs {
  Bytes norm;
  Bytes residual;
  Bytes quantized;
  Bytes scales;
};

/// The arrays of one call, each between guards.
class NormCall {
 public:
  NormCall(const Rank& self, const NormProblem& problem);

  void make(Team& team) const { team.allReduceRmsNorm(in, out, problem_.tokens, problem_.type, norm, self_.stream); }
  /// Makes it, and checks it once all ranks have finished.
  void makeAndCheck(Team& team) const;
  /// Gives the input and the residual their first values again.
  void refill() const;
  // These two are for a call that has finished.
  NormOutputs outputs() const { return {read(out), read(norm.residualOut), read(norm.quantized), read(norm.scales)}; }
  void expectRight() const;

  char* in;
  char* out;
  RmsNorm norm;

 private:
  char* add(const Bytes& content);
  Bytes read(const void* array) const;

  const Rank& self_;
  const NormProblem problem_;
  std::map<const void*, Block> blocks_;
};

}  // namespace weft::test
