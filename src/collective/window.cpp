#include "collective/window.hpp"

#include "base/log.hpp"
#include "base/per_process.hpp"
#include "core/state.hpp"

namespace weft {

namespace detail {

namespace {

/// A descriptor, or the text of the error that came instead.
struct Offer {
  uint32_t failed;
  uint32_t bytes;
  std::array<char, 504> content;

  void fill(ByteView given) {
    bytes = std::min(given.size(), content.size());
    std::copy_n(given.begin(), bytes, content.begin());
  }
  std::string_view view() const { return {content.data(), std::min<size_t>(bytes, content.size())}; }
};

}  // namespace

std::vector<RegisteredMemory> Window::exchange(Bootstrap& bootstrap, Device device,
                                               const std::function<RegisteredMemory()>& prepare) {
  const int self = bootstrap.getRank();
  std::vector<RegisteredMemory> parts(bootstrap.getNranks());
  std::vector<Offer> offers(parts.size());
  std::exception_ptr failure;
  try {
    parts[self] = prepare();
    offers[self].fill(parts[self].serialize());
  } catch (const BaseError& error) {
    failure = std::current_exception();
    offers[self].failed = 1;
    offers[self].fill(std::string_view(error.what()));
  }
  bootstrap.allGather(offers.data(), sizeof(Offer));
  if (failure) std::rethrow_exception(failure);

  for (size_t rank = 0; rank < parts.size(); ++rank) {
    if (offers[rank].failed != 0) {
      throwError(ErrorCode::RemoteError, "rank {} could not provide its memory: {}", rank,
                 printable(offers[rank].view()));
    }
  }
  for (size_t rank = 0; rank < parts.size(); ++rank) {
    if (static_cast<int>(rank) != self) parts[rank] = readMemory(offers[rank].view(), device);
  }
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
      bases_[peer] = inside(parts_[peer]).addressFor(device, text("the buffer of rank {}", peer));
    }
  } catch (const BaseError& error) {
    usable_ = false;
    log(LogLevel::Info, text("rank {} will copy a registered buffer like a plain one: {}", rank, error.what()));
  }
}

Window::~Window() {
  const std::shared_ptr<Executor> executor = executor_.lock();
  if (executor && !executor->finishLaunches())
    abandon(std::make_shared<std::vector<RegisteredMemory>>(std::move(parts_)));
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
