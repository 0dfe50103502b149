#include "gpu_model/driver/address_space.hpp"

#include <sys/mman.h>
#include <unistd.h>

namespace gpu_model {

PhysicalMemory::PhysicalMemory(int gpu, size_t bytes, bool isExportable)
    : descriptor_(memfd_create("gpu_model", MFD_CLOEXEC)), header_{gpu, isExportable, bytes} {
  require(ftruncate(descriptor_, static_cast<off_t>(kGranule + bytes)) == 0 &&
              pwrite(descriptor_, &header_, sizeof header_, 0) == sizeof header_,
          CUDA_ERROR_OUT_OF_MEMORY);
}

PhysicalMemory::PhysicalMemory(int descriptor) : descriptor_(descriptor) {
  const Machine& machine = Machine::get();
  const bool isRead = pread(descriptor_, &header_, sizeof header_, 0) == sizeof header_;
  if (isRead && !(machine.isIsolated && machine.deviceOf(gpu()) == CU_DEVICE_INVALID)) return;
  close(descriptor_);
  throw Refusal{isRead ? CUDA_ERROR_INVALID_DEVICE : CUDA_ERROR_INVALID_VALUE};
}

PhysicalMemory::~PhysicalMemory() { close(descriptor_); }

char* PhysicalMemory::map(void* address, size_t bytes, int user) const {
  const int sharing = Machine::get().link(user, gpu()) == Link::Dropping ? MAP_PRIVATE : MAP_SHARED;
  void* base = mmap(address, bytes, PROT_READ | PROT_WRITE, sharing | (address != nullptr ? MAP_FIXED : 0), descriptor_,
                    kGranule);
  require(base != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  return static_cast<char*>(base);
}

bool Range::isGrantedTo(const Context& context) const {
  if (kind == Kind::Pinned) return true;
  if (kind == Kind::Mapped || kind == Kind::Opened) return users.contains(context.gpu);
  if (memory->gpu() == context.gpu) return true;
  if (kind == Kind::Allocated) return context.peers.contains(memory->gpu());
  Machine& machine = Machine::get();
  return machine.contextOf(machine.deviceOf(memory->gpu())).poolUsers.contains(context.gpu);
}

AddressSpace& AddressSpace::get() {
  static AddressSpace& space = *new AddressSpace;
  return space;
}

Range& AddressSpace::add(Range range, CUresult otherwise) {
  const auto next = ranges_.lower_bound(range.base);
  require(find(range.base) == nullptr && (next == ranges_.end() || next->first >= range.end()), otherwise);
  range.id = ++lastId_;
  const char* base = range.base;
  return ranges_.emplace(base, std::move(range)).first->second;
}

Range AddressSpace::take(const void* base, Range::Kind kind) {
  const auto found = ranges_.find(static_cast<const char*>(base));
  require(found != ranges_.end() && found->second.kind == kind);
  return std::move(ranges_.extract(found).mapped());
}

Range* AddressSpace::find(const void* pointer) {
  const auto next = ranges_.upper_bound(static_cast<const char*>(pointer));
  if (next == ranges_.begin()) return nullptr;
  Range& range = std::prev(next)->second;
  return pointer < range.end() ? &range : nullptr;
}

std::pair<char*, size_t> AddressSpace::reservationAround(const void* pointer) const {
  auto found = reservations.upper_bound(pointerOf(addressOf(pointer)));
  if (found == reservations.begin()) return {};
  const auto [base, bytes] = *--found;
  return pointer < base + bytes ? std::pair(base, bytes) : std::pair<char*, size_t>();
}

Link AddressSpace::linkTo(const Context& context, const void* pointer, size_t bytes) {
  Link weakest = Link::Self;
  const char* end = static_cast<const char*>(pointer) + bytes;
  for (const auto* at = static_cast<const char*>(pointer); at < end;) {
    const Range* range = find(at);
    require(range != nullptr && range->isGrantedTo(context), CUDA_ERROR_ILLEGAL_ADDRESS);
    const Link link = range->memory ? Machine::get().link(context.gpu, range->memory->gpu()) : Link::Pcie;
    if (weakest == Link::Self || weakest == Link::NvLink || link == Link::Dropping) weakest = link;
    at = range->end();
  }
  return weakest;
}

}  // namespace gpu_model
