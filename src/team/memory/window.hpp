#pragma once

#include <weft/core.hpp>

#include "team/executor/executor.hpp"

namespace weft::detail {

/// One buffer from each rank of an island, mapped by all of them.
class Window {
 public:
  /// Collective, for the whole team. `prepare` registers this rank's part; if it throws on any rank, all of them throw.
  static std::vector<RegisteredMemory> exchange(Bootstrap& bootstrap, const std::vector<int>& members, Device device,
                                                const std::function<RegisteredMemory()>& prepare);

  Window(uint32_t id, int rank, Device device, size_t bytes, std::vector<RegisteredMemory> parts,
         std::weak_ptr<Executor> executor);
  ~Window();
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;

  /// The same on all ranks, and never 0.
  uint32_t id() const { return id_; }
  /// Whether this rank could map every part.
  bool usable() const { return usable_; }
  char* base(int rank) const { return bases_[rank]; }
  char* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  uint32_t id_;
  bool usable_ = true;
  std::vector<RegisteredMemory> parts_;
  std::weak_ptr<Executor> executor_;
  char* data_;
  size_t size_;
  std::array<char*, kMaxRanks> bases_{};
};

/// Keeps memory for good, because a kernel that is overdue may still touch it.
void abandon(std::shared_ptr<const void> memory);

}  // namespace weft::detail
