#pragma once

#include <memory>
#include <mutex>
#include <vector>
#include <weft/device/fault.hpp>
#include <weft/device_type.hpp>

namespace weft::detail {

/// The host's side of a GPU's `DevicePoisonList`.
class PoisonList {
 public:
  explicit PoisonList(Device gpu);

  DevicePoisonList* list() const { return list_.get(); }
  /// Lists `counter` until the result is dropped, which must be before this object. `mapping` keeps it mapped.
  std::shared_ptr<void> add(uint64_t* counter, std::shared_ptr<const void> mapping);
  /// Whether the GPU has begun to poison the counters. If not, it will see all of this thread's changes to the list.
  bool isWalked() const;

 private:
  const Device gpu_;
  const std::shared_ptr<DevicePoisonList> list_;

  std::mutex mutex_;
  std::vector<std::shared_ptr<const void>> kept_;  ///< Every node, and the mappings that a walk may still use.
  std::vector<PoisonEntry*> unused_;
};

}  // namespace weft::detail
