#pragma once

// The parts of DLPack 1.3's binary interface that nanobind does not declare.

#include <nanobind/ndarray.h>

namespace weft::python::dlpack {

using Tensor = nanobind::dlpack::dltensor;
using Type = nanobind::dlpack::dtype;

inline constexpr uint32_t kMajorVersion = 1;
inline constexpr uint32_t kMinorVersion = 3;

enum DeviceKind : int32_t { kCpu = 1, kCuda = 2, kCudaHost = 3, kRocm = 10, kRocmHost = 11 };
enum TypeCode : uint8_t {
  kInt = 0,
  kUInt = 1,
  kFloat = 2,
  kBFloat = 4,
  kComplex = 5,
  kBool = 6,
  kE4M3 = 10,
  kE5M2 = 12
};
enum Flag : uint64_t { kReadOnly = 1, kCopied = 2 };

/// What a capsule named "dltensor" holds.
struct Unversioned {
  Tensor tensor;
  void* context;
  void (*release)(Unversioned*);
};

/// What one named "dltensor_versioned" holds.
struct Versioned {
  uint32_t major;
  uint32_t minor;
  void* context;
  void (*release)(Versioned*);
  uint64_t flags;
  Tensor tensor;
};

/// What a type's `__dlpack_c_exchange_api__` holds. Its functions return 0, or have set Python's error.
struct Exchange {
  uint32_t major;
  uint32_t minor;
  const Exchange* older;
  void* allocate;
  int (*lend)(void* object, Versioned** lent);
  void* adopt;
  void* peek;
  int (*currentStream)(int32_t deviceKind, int32_t deviceId, void** stream);
};

}  // namespace weft::python::dlpack
