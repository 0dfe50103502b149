// A stand-in for GDRCopy. Unlike the real one it also takes host memory, so that it can be tested without a GPU.
#include "gdr_model.hpp"

#include <sys/mman.h>

#include <cerrno>
#include <map>
#include <mutex>
#include <set>

#include "bug.hpp"
#include "control.hpp"
#include "memory.hpp"

namespace nic_model {

namespace {

constexpr size_t kGpuPageBytes = 64 << 10;

struct Pin {
  void* session;
  Memory memory;
  size_t bytes;
  std::byte* mapping;
  size_t mappedBytes;
};

struct GdrState {
  std::mutex mutex;
  std::set<void*> sessions;
  std::map<unsigned long, Pin> pins;
  unsigned long lastHandle = 0;
  uint64_t copies = 0;

  void checkSession(void* session) const {
    if (!sessions.contains(session)) bug("GDRCopy was called with %p, which is not open", session);
  }

  Pin& pinOf(GdrHandle handle) {
    const auto found = pins.find(handle.value);
    if (found == pins.end()) bug("GDRCopy was called with handle %lu, which is not pinned", handle.value);
    return found->second;
  }

  Pin& pinOf(void* session, GdrHandle handle) {
    Pin& pin = pinOf(handle);
    if (pin.session != session) bug("GDRCopy's handle %lu belongs to another gdr_open", handle.value);
    return pin;
  }
};

GdrState& gdr() {
  static auto* const state = new GdrState;  // The program's static objects may outlive ours.
  return *state;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): GDRCopy's names
NIC_MODEL_EXPORT void* gdr_open() {
  const std::lock_guard lock(gdr().mutex);
  return *gdr().sessions.insert(new char).first;
}

NIC_MODEL_EXPORT int gdr_close(void* session) {
  const std::lock_guard lock(gdr().mutex);
  gdr().checkSession(session);
  for (const auto& [handle, pin] : gdr().pins)
    if (pin.session == session) bug("gdr_close came while handle %lu was pinned", handle);
  gdr().sessions.erase(session);
  delete static_cast<char*>(session);
  return 0;
}

NIC_MODEL_EXPORT int gdr_pin_buffer(void* session, unsigned long address, size_t size, uint64_t token,
                                    uint32_t addressSpace, GdrHandle* handle) {
  if (address == 0 || address % kGpuPageBytes != 0) bug("gdr_pin_buffer needs a multiple of 64 KiB, not %#lx", address);
  if (size == 0 || token != 0 || addressSpace != 0) bug("gdr_pin_buffer needs a size, and no tokens");
  auto* start = reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
  const Residence residence = residenceWithin(start, std::min(size, kGpuPageBytes));
  if (residence.managed) return EINVAL;
  const std::lock_guard lock(gdr().mutex);
  gdr().checkSession(session);
  handle->value = ++gdr().lastHandle;
  gdr().pins[handle->value] = {session, {start, residence.gpu}, size, nullptr, 0};
  return 0;
}

NIC_MODEL_EXPORT int gdr_unpin_buffer(void* session, GdrHandle handle) {
  const std::lock_guard lock(gdr().mutex);
  if (gdr().pinOf(session, handle).mapping) bug("gdr_unpin_buffer came before gdr_unmap");
  gdr().pins.erase(handle.value);
  return 0;
}

NIC_MODEL_EXPORT int gdr_map(void* session, GdrHandle handle, void** mapping, size_t size) {
  const std::lock_guard lock(gdr().mutex);
  Pin& pin = gdr().pinOf(session, handle);
  if (pin.mapping) bug("gdr_map came twice for one handle");
  if (size == 0 || size > roundUp(pin.bytes, kGpuPageBytes))
    bug("gdr_map of %zu bytes, with %zu pinned", size, pin.bytes);
  void* reserved = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (reserved == MAP_FAILED) return errno;
  *mapping = pin.mapping = static_cast<std::byte*>(reserved);
  pin.mappedBytes = size;
  return 0;
}

NIC_MODEL_EXPORT int gdr_unmap(void* session, GdrHandle handle, void* mapping, size_t size) {
  const std::lock_guard lock(gdr().mutex);
  Pin& pin = gdr().pinOf(session, handle);
  if (!mapping || mapping != pin.mapping || size != pin.mappedBytes) bug("gdr_unmap does not match a gdr_map");
  munmap(mapping, size);
  pin.mapping = nullptr;
  return 0;
}

NIC_MODEL_EXPORT int gdr_copy_to_mapping(GdrHandle handle, void* mapped, const void* from, size_t size) {
  const std::lock_guard lock(gdr().mutex);
  const Pin& pin = gdr().pinOf(handle);
  const size_t offset = reinterpret_cast<uintptr_t>(mapped) - reinterpret_cast<uintptr_t>(pin.mapping);
  if (!pin.mapping || offset > pin.mappedBytes || size > pin.mappedBytes - offset)
    bug("gdr_copy_to_mapping of %zu bytes at %p is outside the mapping", size, mapped);
  (pin.memory + offset).startWrite(from, size);
  finishGpuCopies();
  ++gdr().copies;
  return 0;
}

NIC_MODEL_EXPORT uint64_t gdr_model_copies() {
  const std::lock_guard lock(gdr().mutex);
  return gdr().copies;
}
// NOLINTEND(readability-identifier-naming)

}  // namespace nic_model
