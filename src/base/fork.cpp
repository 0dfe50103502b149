#include <weft/handle.hpp>

#include "base/errors.hpp"
#include "base/per_process.hpp"

namespace weft::detail {

namespace {

uint32_t generation = 0;  // It changes only while a new child has one thread.

[[gnu::constructor(101)]] void countForks() {
  pthread_atfork(nullptr, nullptr, [] { ++generation; });
}

struct InheritedObjects {
  std::mutex mutex;
  std::vector<std::shared_ptr<const void>> all;
};

}  // namespace

uint32_t forkGeneration() noexcept { return generation; }

void throwForked() { throwInvalid("a forked child cannot use its parent's Weft objects; make new ones in the child"); }

void neverDestroy(std::shared_ptr<const void> object) noexcept {
  auto& inherited = perProcess<InheritedObjects>();
  const std::scoped_lock lock(inherited.mutex);
  inherited.all.push_back(std::move(object));
}

}  // namespace weft::detail
