#include "team/memory/window.hpp"

#include "base/log.hpp"
#include "base/per_process.hpp"
#include "bootstrap/collectives.hpp"
#include "core/state.hpp"

namespace weft {

namespace detail {

std::vector<RegisteredMemory> Window::exchange(Bootstrap& bootstrap, const std::vector<int>& members, Device device,
                                               const std::function<RegisteredMemory()>& prepare) {
  RegisteredMemory own;
  const std::vector<Bytes> descriptors =
      gatherBytes(bootstrap, "provide its memory", [&] { return (own = prepare()).serialize(); });
  std::vector<RegisteredMemory> parts;
  parts.reserve(members.size());
  for (const int rank : members)
    parts.push_back(rank == bootstrap.getRank() ? own : readMemory(descriptors[rank], device));
  bootstrap.barrier();  // No rank may drop its part before all have mapped it.
  return parts;
}

Window::Window(uint32_t id, int rank, Device device, size_t bytes, std::vector<RegisteredMemory> parts, bool isShared,
               std::weak_ptr<Executor> executor)
    : id_(id),
      usable_(isShared),
      parts_(std::move(parts)),
      executor_(std::move(executor)),
      data_(static_cast<char*>(parts_[rank].data())),
      size_(bytes) {
  try {
    for (size_t peer = 0; peer < parts_.size(); ++peer) {
      bases_[peer] = inside(parts_[peer]).addressFor(device, "a peer's buffer");
    }
  } catch (const BaseError& error) {
    usable_ = false;
    log(LogLevel::Info, text("a registered buffer will be copied like a plain one: {}", error.what()));
  }
}

Window::~Window() {
  const std::shared_ptr<Executor> executor = executor_.lock();
  const auto parts = std::make_shared<std::vector<RegisteredMemory>>(std::move(parts_));
  if (executor && !executor->dropAfterLaunches(parts)) abandon(parts);
}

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

}  // namespace detail

void* TeamBuffer::data() const { return stateOf(*this, "TeamBuffer")->data(); }

size_t TeamBuffer::size() const { return stateOf(*this, "TeamBuffer")->size(); }

}  // namespace weft
