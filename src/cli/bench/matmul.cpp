#include "cli/bench/matmul.hpp"

#include <fmt/format.h>

#include <chrono>

namespace weft::cli {

namespace {

// From cublas_api.h and library_types.h, which the build does not need.
constexpr int kNotTransposed = 0;
constexpr int kRealBFloat16 = 14;
constexpr int kComputeInFloat32 = 68;
constexpr int kDefaultGemm = -1;

constexpr size_t kMatrixElements = size_t{Matmul::kSide} * Matmul::kSide;
constexpr size_t kMatrixBytes = kMatrixElements * sizeOf(DataType::BFloat16);

Pattern matrixOf(double value) {
  return Pattern::uniform(kMatrixElements, DataType::BFloat16, bitsOf(value, DataType::BFloat16));
}

}  // namespace

Library Matmul::loadCublas(const std::string& path) {
  const std::string advice = "--beside-matmul needs cuBLAS; install it, or give its path with --cublas";
  if (!path.empty()) return {path, RTLD_LOCAL, advice};
  for (const char* name : {"libcublas.so.13", "libcublas.so.12", "/usr/local/cuda/lib64/libcublas.so"}) {
    if (dlopen(name, RTLD_NOW | RTLD_LOCAL) != nullptr) return {name, RTLD_LOCAL, advice};
  }
  return {"libcublas.so", RTLD_LOCAL, advice};
}

/// The arguments must have the types that cublas_api.h gives them.
template <class... Arguments>
void Matmul::invoke(const char* function, Arguments... arguments) const {
  const int status = cublas_.find<int(Arguments...)>(function)(arguments...);
  if (status == 0) return;
  throw Error(fmt::format("{} failed: {}", function, cublas_.find<const char*(int)>("cublasGetStatusString")(status)),
              ErrorCode::SystemError);
}

Matmul::Matmul(const std::string& cublasPath, int gpu)
    : harness_(makeGpuHarness(gpu)),
      cublas_(loadCublas(cublasPath)),
      left_(harness_->allocate(kMatrixBytes)),
      right_(harness_->allocate(kMatrixBytes)),
      product_(harness_->allocate(kMatrixBytes)) {
  invoke("cublasCreate_v2", &handle_);
  invoke("cublasSetStream_v2", handle_, harness_->stream());
  harness_->fill(left_, matrixOf(1));
  harness_->fill(right_, matrixOf(1));
  time(1);  // Loading the kernel later would wait for the collective.
  check();
}

Matmul::~Matmul() {
  // It waits for the whole GPU, where a failed call may never end.
  if (std::uncaught_exceptions() == 0) destroy_(handle_);
}

double Matmul::time(int count) {
  const float alpha = 1;
  const float beta = 0;
  harness_->finish();
  const auto start = std::chrono::steady_clock::now();
  for (int index = 0; index < count; ++index) {
    invoke("cublasGemmEx", handle_, kNotTransposed, kNotTransposed, kSide, kSide, kSide, &alpha, left_, kRealBFloat16,
           kSide, right_, kRealBFloat16, kSide, &beta, product_, kRealBFloat16, kSide, kComputeInFloat32, kDefaultGemm);
  }
  harness_->finish();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / count;
}

void Matmul::check() {
  if (const uint64_t wrong = harness_->countWrong(product_, matrixOf(kSide)); wrong > 0) {
    throw Error(fmt::format("a matrix product has {} wrong elements", wrong), ErrorCode::InternalError);
  }
  harness_->fill(product_, matrixOf(0));
  harness_->finish();
}

}  // namespace weft::cli
