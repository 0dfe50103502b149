#include "frontends/shmem/group.hpp"

#include <algorithm>

#include "frontends/shmem/job.hpp"

namespace weft::shmem {

namespace {

constexpr DataType kBytes = DataType::UInt8;

void copyStrided(void* to, ptrdiff_t toStride, const void* from, ptrdiff_t fromStride, size_t count, size_t bytesEach) {
  for (size_t index = 0; index < count; ++index) {
    std::memcpy(static_cast<char*>(to) + index * toStride * bytesEach,
                static_cast<const char*>(from) + index * fromStride * bytesEach, bytesEach);
  }
}

}  // namespace

size_t Group::Elements::bytes(size_t runs) const {
  if (count > PTRDIFF_MAX / bytesEach / runs) refuse("there cannot be " + std::to_string(count) + " elements");
  return count * bytesEach * runs;
}

Group::Group(Team team, std::vector<int> members, const SymmetricHeapDeviceHandle& heap)
    : team_(std::move(team)), members_(std::move(members)), heap_(heap) {}

int Group::rankOf(int pe) const {
  const auto found = std::ranges::find(members_, pe);
  return found != members_.end() ? static_cast<int>(found - members_.begin()) : -1;
}

std::unique_ptr<Group> Group::split(int color, int key) {
  const Team part = team_.split(color, key);
  if (!part) return nullptr;
  std::vector<int> members;
  for (const int rank : part.formerRanks()) members.push_back(members_[rank]);
  return std::make_unique<Group>(part, std::move(members), heap_);
}

void Group::barrier() {
  heap_.quiet();
  team_.barrier();
}

void Group::broadcast(void* dest, const void* source, Elements elements, int root, bool fillsRoot) {
  const bool isRoot = root == rank();
  team_.broadcast(isRoot ? source : nullptr, isRoot && !fillsRoot ? const_cast<void*>(source) : dest, elements.bytes(),
                  kBytes, root);
}

void Group::allGather(void* dest, const void* source, Elements elements) {
  team_.allGather(source, dest, elements.bytes(), kBytes);
}

void Group::collect(void* dest, const void* source, Elements elements) {
  const uint64_t own = elements.bytes();
  std::vector<uint64_t> sizes(size());
  team_.allGather(&own, sizes.data(), 1, DataType::UInt64);
  std::vector<ElementRange> received;
  received.reserve(sizes.size());
  size_t offset = 0;
  for (const uint64_t bytes : sizes) received.push_back({std::exchange(offset, offset + bytes), bytes});
  team_.allToAllV(source, std::vector<ElementRange>(size(), {0, own}), dest, received, kBytes);
}

void Group::allToAll(void* dest, const void* source, ptrdiff_t destStride, ptrdiff_t sourceStride, Elements elements) {
  if (destStride == 1 && sourceStride == 1) return team_.allToAll(source, dest, elements.bytes(), kBytes);
  if (destStride < 1 || sourceStride < 1) refuse("a stride must be 1 or more");
  std::vector<char> packed(elements.bytes(size()));
  copyStrided(packed.data(), 1, source, sourceStride, elements.count * size(), elements.bytesEach);
  team_.allToAll(packed.data(), packed.data(), elements.bytes(), kBytes);
  copyStrided(dest, destStride, packed.data(), 1, elements.count * size(), elements.bytesEach);
}

void Group::reduce(void* dest, const void* source, ptrdiff_t count, const Reduction& reduction) {
  if (count < 0) refuse("there cannot be " + std::to_string(count) + " elements");
  const size_t bytes = Elements{static_cast<size_t>(count), reduction.elementBytes}.bytes();
  if (const auto& native = reduction.native) {
    return team_.allReduce(source, dest, bytes / sizeOf(native->first), native->first, native->second);
  }

  // Each rank combines one part, in the order of the ranks.
  const Elements part{detail::divideUp<size_t>(count, size()), reduction.elementBytes};
  std::vector<char> parts(part.bytes(size()));
  std::copy_n(static_cast<const char*>(source), bytes, parts.data());
  team_.allToAll(parts.data(), parts.data(), part.bytes(), kBytes);
  for (int other = 1; other < size(); ++other)
    reduction.combine(parts.data(), parts.data() + other * part.bytes(), part.count);
  char* own = parts.data() + rank() * part.bytes();
  if (rank() > 0) std::copy_n(parts.data(), part.bytes(), own);
  team_.allGather(own, parts.data(), part.bytes(), kBytes);
  std::copy_n(parts.data(), bytes, static_cast<char*>(dest));
}

}  // namespace weft::shmem
