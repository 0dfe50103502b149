#include "heap_use.hpp"

#include <algorithm>
#include <atomic>
#include <new>
#include <string_view>

#include "nic_rig.hpp"

namespace {

/// Lies just before each allocation.
struct alignas(std::max_align_t) Header {
  void* block;
  size_t countedBytes;
};

thread_local uint64_t allocations;
std::atomic<uint64_t> liveBytes;

bool isInModel(const void* code) {
  Dl_info found{};
  return dladdr(code, &found) != 0 && std::string_view(found.dli_fname).ends_with(kModelFile);
}

void* allocate(size_t bytes, std::align_val_t alignment, const void* caller) {
  const size_t lead = std::max(sizeof(Header), static_cast<size_t>(alignment));
  void* block = nullptr;
  if (bytes > SIZE_MAX - lead || posix_memalign(&block, lead, lead + bytes) != 0) throw std::bad_alloc();
  const bool counts = !isInModel(caller);
  const Header header{block, counts ? bytes : 0};
  allocations += counts ? 1 : 0;
  liveBytes += header.countedBytes;
  return new (static_cast<char*>(block) + lead - sizeof(Header)) Header(header) + 1;
}

void release(void* memory) {
  if (memory == nullptr) return;
  const Header header = static_cast<Header*>(memory)[-1];
  liveBytes -= header.countedBytes;
  std::free(header.block);
}

}  // namespace

HeapUse heapUse() { return {allocations, liveBytes}; }

// The standard library's other forms end in these.
void* operator new(size_t bytes) { return allocate(bytes, {}, __builtin_return_address(0)); }
void* operator new[](size_t bytes) { return allocate(bytes, {}, __builtin_return_address(0)); }
void* operator new(size_t bytes, std::align_val_t alignment) {
  return allocate(bytes, alignment, __builtin_return_address(0));
}
void operator delete(void* memory) noexcept { release(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { release(memory); }
void operator delete[](void* memory) noexcept { release(memory); }
void operator delete[](void* memory, size_t /*bytes*/) noexcept { release(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { release(memory); }
void operator delete(void* memory, size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept { release(memory); }
