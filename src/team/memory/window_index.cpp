#include "team/memory/window_index.hpp"

namespace weft::detail {

void WindowIndex::add(const std::shared_ptr<const Window>& window, bool allocated) {
  byStart_.insert({addressOf(window->data()), {window->size(), allocated, window}});
  longest_ = std::max<uint64_t>(longest_, window->size());
  if (!sweeper_.sweep(byStart_, [](const auto& each) { return each.second.window.expired(); })) return;
  longest_ = 0;
  for (const auto& [start, entry] : byStart_) longest_ = std::max(longest_, entry.bytes);
}

template <class Visit>
void WindowIndex::forEachAt(const void* pointer, Visit visit) const {
  for (auto at = std::reverse_iterator(byStart_.upper_bound(addressOf(pointer))); at != byStart_.rend(); ++at) {
    const uint64_t offset = addressOf(pointer) - at->first;
    if (offset >= longest_ || (offset < at->second.bytes && visit(at->second, offset))) return;
  }
}

std::shared_ptr<const Window> WindowIndex::around(const void* pointer, uint64_t bytes) const {
  std::shared_ptr<const Window> found;
  forEachAt(pointer, [&](const Entry& entry, uint64_t offset) {
    std::shared_ptr<const Window> window = entry.window.lock();
    if (window && window->usable() && fits(offset, bytes, entry.bytes)) found = std::move(window);
    return found != nullptr;
  });
  return found;
}

void WindowIndex::checkRange(const void* pointer, uint64_t bytes, const char* role) const {
  forEachAt(pointer, [&](const Entry& entry, uint64_t offset) {
    if (entry.allocated && !fits(offset, bytes, entry.bytes) && !entry.window.expired()) {
      throwInvalid("the range of {} bytes in {} goes outside its TeamBuffer, which ends after {}", bytes, role,
                   entry.bytes - offset);
    }
    return false;
  });
}

}  // namespace weft::detail
