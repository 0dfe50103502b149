#pragma once

#include <map>

#include "base/sweeper.hpp"
#include "team/memory/window.hpp"

namespace weft::detail {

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
