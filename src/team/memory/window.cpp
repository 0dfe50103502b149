#include "team/memory/window.hpp"

#include "base/log.hpp"
#include "base/per_process.hpp"
#include "core/state.hpp"
#include "team/setup/gather_bytes.hpp"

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

Window::Window(uint32_t id, int rank, Device device, size_t bytes, std::vector<RegisteredMemory> parts,
               std::weak_ptr<Executor> executor)
    : id_(id),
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

void abandon(std::shared_ptr<const void> memory) {
  struct Abandoned {
    std::mutex mutex;
    std::vector<std::shared_ptr<const void>> memories;
  };
  log(LogLevel::Warning, "a team's kernels have not finished in time, so their memory is not freed");
  auto& abandoned = perProcess<Abandoned>();
  const std::scoped_lock lock(abandoned.mutex);
  abandoned.memories.push_back(std::move(memory));
}

}  // namespace detail

void* TeamBuffer::data() const { return stateOf(*this, "TeamBuffer")->data(); }

size_t TeamBuffer::size() const { return stateOf(*this, "TeamBuffer")->size(); }

}  // namespace weft
