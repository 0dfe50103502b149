#pragma once

#include "cli/bench/harness.hpp"
#include "cli/bench/library.hpp"

namespace weft::cli {

/// The user's work beside a collective: cuBLAS multiplies square BFloat16 matrices, in a stream of their own.
class Matmul {
 public:
  static constexpr int kSide = 8192;

  /// An empty `path` takes the installed one.
  static Library loadCublas(const std::string& path);

  Matmul(const std::string& cublasPath, int gpu);
  ~Matmul();
  Matmul(const Matmul&) = delete;
  Matmul& operator=(const Matmul&) = delete;

  /// The microseconds for each of `count` products.
  double time(int count);
  /// Throws unless a right product has been made since the last check.
  void check();

 private:
  template <class... Arguments>
  void invoke(const char* function, Arguments... arguments) const;

  std::unique_ptr<GpuHarness> harness_;
  Library cublas_;
  int (*destroy_)(void*) = cublas_.find<int(void*)>("cublasDestroy_v2");
  void* handle_ = nullptr;
  void* left_;
  void* right_;
  void* product_;
};

}  // namespace weft::cli
