#pragma once

#include <map>
#include <weft/core.hpp>

#include "base/sweeper.hpp"
#include "team/executor/executor.hpp"

namespace weft::detail {

/// One buffer from each rank of an island, mapped by all of them.
class Window {
 public:
  /// Collective, for the whole team. `prepare` registers this rank's part; if it throws on any rank, all of them throw.
  static std::vector<RegisteredMemory> exchange(Bootstrap& bootstrap, const std::vector<int>& members, Device device,
                                                const std::function<RegisteredMemory()>& prepare);

  Window(uint32_t id, int rank, Device device, size_t bytes, std::vector<RegisteredMemory> parts, bool isShared,
         std::weak_ptr<Executor> executor);
  ~Window();
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;

  /// The same on all ranks, and never 0.
  uint32_t id() const { return id_; }
  /// Whether it is shared, and this rank could map every part.
  bool usable() const { return usable_; }
  char* base(int rank) const { return bases_[rank]; }
  char* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  uint32_t id_;
  bool usable_;
  std::vector<RegisteredMemory> parts_;
  std::weak_ptr<Executor> executor_;
  char* data_;
  size_t size_;
  std::array<char*, kMaxRanks> bases_{};
};

/// Finds a team's live windows by address. They may overlap.
class WindowIndex {
 public:
  uint32_t nextId() { return ++lastId_; }
  /// An `allocated` window is all there is of its memory; another may be a part of something larger.
  void add(const std::shared_ptr<const Window>& window, bool allocated);

  /// A usable window that holds the whole range, or null.
  std::shared_ptr<const Window> around(const void* pointer, uint64_t bytes) const;
  /// Throws if the range starts in an allocated window and runs past its end.
  void checkRange(const void* pointer, uint64_t bytes, const char* role) const;

 private:
  struct Entry {
    uint64_t bytes;
    bool allocated;
    std::weak_ptr<const Window> window;
  };

  /// Calls `visit(entry, offset)` for the entries that cover `pointer`, until it returns true.
  template <class Visit>
  void forEachAt(const void* pointer, Visit visit) const;

  std::multimap<uintptr_t, Entry> byStart_;
  Sweeper sweeper_;
  uint64_t longest_ = 0;
  uint32_t lastId_ = 0;
};

}  // namespace weft::detail
