#pragma once

#include <cstdint>
#include <memory>
#include <span>

namespace weft::detail {

/// GPU memory that the CPU stores to through GDRCopy, in a tenth of the time of a store in a GPU's queue.
class GdrMapping {
 public:
  /// Null if GDRCopy is not installed, or refuses. `memory` is whole GPU pages.
  static std::unique_ptr<GdrMapping> tryMap(std::span<char> memory);

  explicit GdrMapping(std::span<char> memory) : memory_(memory) {}
  ~GdrMapping();
  GdrMapping(const GdrMapping&) = delete;
  GdrMapping& operator=(const GdrMapping&) = delete;

  void store(uint64_t* word, uint64_t value) const;

  struct Handle {
    unsigned long value;
  };

 private:
  const std::span<char> memory_;
  void* session_ = nullptr;
  Handle pinned_{};
  bool isPinned_ = false;
  void* mapped_ = nullptr;
};

}  // namespace weft::detail
