#pragma once

#include <optional>
#include <type_traits>
#include <weft/data_type.hpp>
#include <weft/symmetric_heap.hpp>

namespace weft::shmem {

using Combine = void (*)(void* into, const void* from, size_t count);

enum class Scan { Inclusive, Exclusive };

struct Reduction {
  size_t elementBytes;
  /// A team's own way to do it. It lacks 16-bit integers, `long double` and complex numbers, but for bitwise
  /// operations.
  std::optional<std::pair<DataType, ReduceOp>> native;
  Combine combine;
};

template <class T>
constexpr std::optional<DataType> dataTypeOf() {
  if (std::is_same_v<T, float>) return DataType::Float32;
  if (std::is_same_v<T, double>) return DataType::Float64;
  if (!std::is_integral_v<T> || sizeof(T) == 2) return std::nullopt;
  if (std::is_signed_v<T>) return sizeof(T) == 1 ? DataType::Int8 : sizeof(T) == 4 ? DataType::Int32 : DataType::Int64;
  return sizeof(T) == 1 ? DataType::UInt8 : sizeof(T) == 4 ? DataType::UInt32 : DataType::UInt64;
}

template <class T, ReduceOp kHow>
T combined(T left, T right) {
  if constexpr (kHow == ReduceOp::Min) return right < left ? right : left;
  if constexpr (kHow == ReduceOp::Max) return left < right ? right : left;
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;  // It wraps around.
  return static_cast<T>(kHow == ReduceOp::Sum ? static_cast<Wide>(left) + right : static_cast<Wide>(left) * right);
}

template <class T, ReduceOp kHow>
void combineArrays(void* into, const void* from, size_t count) {
  T* results = static_cast<T*>(into);
  for (size_t i = 0; i < count; ++i) results[i] = combined<T, kHow>(results[i], static_cast<const T*>(from)[i]);
}

template <class T, ReduceOp kHow>
Reduction reductionOf() {
  constexpr std::optional<DataType> kType = dataTypeOf<T>();
  if constexpr (kType.has_value() || kHow >= ReduceOp::And) {
    return {sizeof(T), std::pair(kType.value_or(DataType::UInt8), kHow), nullptr};
  } else {
    return {sizeof(T), std::nullopt, combineArrays<T, kHow>};
  }
}

/// One of OpenSHMEM's teams or active sets, and its collectives.
class Group {
 public:
  struct Elements {
    size_t count;
    size_t bytesEach;

    /// Of that many such runs. Throws if there cannot be so many.
    size_t bytes(size_t runs = 1) const;
  };

  /// `members` are the PEs, in the order of their ranks in `team`.
  Group(Team team, std::vector<int> members, const SymmetricHeapDeviceHandle& heap);

  Team& team() { return team_; }
  int rank() const { return team_.rank(); }
  int size() const { return static_cast<int>(members_.size()); }
  /// These two give -1 if there is none.
  int peOf(int rank) const { return rank >= 0 && rank < size() ? members_[rank] : -1; }
  int rankOf(int pe) const;
  /// Collective. Null for a negative color.
  std::unique_ptr<Group> split(int color, int key);

  void sync() { team_.barrier(); }
  void barrier();
  void broadcast(void* dest, const void* source, Elements elements, int root, bool fillsRoot);
  void allGather(void* dest, const void* source, Elements elements);
  /// The same, where each gives another number of them.
  void collect(void* dest, const void* source, Elements elements);
  void allToAll(void* dest, const void* source, ptrdiff_t destStride, ptrdiff_t sourceStride, Elements elements);
  void reduce(const char* function, void* dest, const void* source, ptrdiff_t count, const Reduction& reduction);
  void scan(const char* function, void* dest, const void* source, Elements elements, Combine combine, Scan kind);

  int contexts = 0;  ///< Stored only for `shmem_team_get_config`.

 private:
  Team team_;
  const std::vector<int> members_;
  const SymmetricHeapDeviceHandle& heap_;
};

}  // namespace weft::shmem
