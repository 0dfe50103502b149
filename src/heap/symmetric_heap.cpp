#include "heap/heap_state.hpp"
#include "heap/with_globals.hpp"
#include "platform/globals.hpp"

namespace weft {

namespace {

detail::HeapState& inside(const SymmetricHeap& heap) { return *stateOf(heap, "SymmetricHeap"); }

}  // namespace

SymmetricHeap::SymmetricHeap(const Team& team, size_t bytes, const HeapOptions& options)
    : SymmetricHeap(detail::makeHeapWithGlobals(team, bytes, options, {})) {}

void* SymmetricHeap::allocateBytes(size_t bytes, size_t alignment) { return inside(*this).allocate(bytes, alignment); }

void SymmetricHeap::deallocate(const void* pointer) { inside(*this).deallocate(pointer); }

void* SymmetricHeap::reallocateBytes(const void* pointer, size_t bytes) {
  return inside(*this).reallocate(pointer, bytes);
}

void SymmetricHeap::barrier() { inside(*this).barrier(); }

SymmetricHeap::DeviceHandle SymmetricHeap::deviceHandle() const { return inside(*this).handle(); }

void SymmetricHeap::check() const { inside(*this).check(); }

std::span<char> detail::exposeGlobals() { return shareGlobals(); }

SymmetricHeap detail::makeHeapWithGlobals(const Team& team, size_t bytes, const HeapOptions& options,
                                          std::span<char> globals) {
  return SymmetricHeap(Handle(std::make_shared<HeapState>(team, bytes, options, globals)));
}

}  // namespace weft
