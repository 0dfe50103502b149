#include "platform/shared_mapping.hpp"

#include <pthread.h>
#include <sys/mman.h>

#include <map>
#include <mutex>

#include "base/errors.hpp"

namespace weft::detail {

namespace {

struct SharedMappings {
  struct Entry {
    size_t bytes;
    int descriptor;
    InChild inChild;
  };

  std::mutex mutex;
  std::map<void*, Entry> byAddress;
};

SharedMappings& sharedMappings() {
  static SharedMappings& all = *new SharedMappings;
  return all;
}

void unshareInChild() {
  SharedMappings& all = sharedMappings();
  for (const auto& [base, entry] : std::exchange(all.byAddress, {})) {
    constexpr int kPrivate = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE;
    if (entry.inChild == InChild::ReadOnly ||
        mmap(base, entry.bytes, PROT_READ | PROT_WRITE, kPrivate, entry.descriptor, 0) == MAP_FAILED) {
      mprotect(base, entry.bytes, PROT_READ);
    }
  }
  all.mutex.unlock();
}

/// At load, so that in a child this runs before the handler of `File`, which takes the descriptors away.
[[gnu::constructor(101)]] void unshareInChildren() {
  pthread_atfork([] { sharedMappings().mutex.lock(); }, [] { sharedMappings().mutex.unlock(); }, unshareInChild);
}

}  // namespace

std::shared_ptr<char> mapShared(const File& file, size_t bytes, InChild inChild) {
  void* base = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (base == MAP_FAILED) {
    const int code = errno;
    throw SysError(text("could not map {} bytes of shared memory", bytes), code);
  }
  madvise(base, bytes, MADV_HUGEPAGE);  // Only a wish: most hosts allow none for shared memory.
  std::shared_ptr<char> mapping(static_cast<char*>(base), [bytes](char* start) {
    std::unique_lock lock(sharedMappings().mutex);
    sharedMappings().byAddress.erase(start);
    lock.unlock();
    munmap(start, bytes);
  });
  const std::scoped_lock lock(sharedMappings().mutex);
  sharedMappings().byAddress[base] = {bytes, file.get(), inChild};
  return mapping;
}

}  // namespace weft::detail
