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

/// For what a team cannot combine by itself. The elements are cut into one part for each member, who combines that
/// part of all members. The team sees only bytes, so a header before each part says which call it belongs to.
class PartExchange {
 public:
  /// Collective. Afterwards part r is what member r has given for this member.
  PartExchange(Group& group, const char* function, void* dest, const void* source, Group::Elements elements)
      : group_(group),
        dest_(static_cast<char*>(dest)),
        totalBytes_(elements.bytes()),
        each_{detail::divideUp<size_t>(elements.count, group.size()), elements.bytesEach},
        stride_(sizeof(Header) + each_.bytes()) {
    if (elements.count > 0 && (dest == nullptr || source == nullptr)) refuse("dest or source is a null pointer");
    buffer_.resize(stride_ * group.size());
    Header own{elements.count, {}};
    std::string_view(function).copy(own.function, sizeof own.function - 1);
    for (int rank = 0; rank < group.size(); ++rank) {
      std::memcpy(slot(rank), &own, sizeof own);
      std::copy_n(static_cast<const char*>(source) + offsetOf(rank), bytesOf(rank), part(rank));
    }
    exchange();
    for (int rank = 1; rank < group.size(); ++rank) {
      if (std::memcmp(slot(rank), slot(0), sizeof(Header)) == 0) continue;
      refuse("the PEs made different calls: " + describe(0) + ", and " + describe(rank));
    }
  }

  char* part(int rank) { return slot(rank) + sizeof(Header); }
  const Group::Elements& each() const { return each_; }

  /// Collective. Member r gets part r as this member's share of its result.
  void returnEach() {
    exchange();
    unpack();
  }
  /// Collective. All members get the first part as this member's share of their result.
  void returnFirst() {
    if (group_.rank() > 0) std::copy_n(part(0), each_.bytes(), part(group_.rank()));
    group_.team().allGather(slot(group_.rank()), buffer_.data(), stride_, kBytes);
    unpack();
  }

 private:
  struct Header {
    uint64_t count;
    char function[40];
  };
  static_assert(sizeof(Header) % alignof(std::max_align_t) == 0, "the parts must stay aligned");

  char* slot(int rank) { return buffer_.data() + rank * stride_; }
  size_t offsetOf(int rank) const { return std::min(rank * each_.bytes(), totalBytes_); }
  size_t bytesOf(int rank) const { return offsetOf(rank + 1) - offsetOf(rank); }
  void exchange() { group_.team().allToAll(buffer_.data(), buffer_.data(), stride_, kBytes); }

  void unpack() {
    for (int rank = 0; rank < group_.size(); ++rank) std::copy_n(part(rank), bytesOf(rank), dest_ + offsetOf(rank));
  }

  std::string describe(int rank) {
    Header header{};
    std::memcpy(&header, slot(rank), sizeof header - 1);  // The name keeps its terminator, whatever was sent.
    return "PE " + std::to_string(group_.peOf(rank)) + " called " + header.function + " on " +
           std::to_string(header.count) + " elements";
  }

  Group& group_;
  char* const dest_;
  const size_t totalBytes_;
  const Group::Elements each_;
  const size_t stride_;
  std::vector<char> buffer_;
};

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

void Group::reduce(const char* function, void* dest, const void* source, ptrdiff_t count, const Reduction& reduction) {
  if (count < 0) refuse("there cannot be " + std::to_string(count) + " elements");
  const Elements elements{static_cast<size_t>(count), reduction.elementBytes};
  if (const auto& native = reduction.native) {
    return team_.allReduce(source, dest, elements.bytes() / sizeOf(native->first), native->first, native->second);
  }
  PartExchange parts(*this, function, dest, source, elements);
  for (int other = 1; other < size(); ++other) reduction.combine(parts.part(0), parts.part(other), parts.each().count);
  parts.returnFirst();
}

void Group::scan(const char* function, void* dest, const void* source, Elements elements, Combine combine, Scan kind) {
  PartExchange parts(*this, function, dest, source, elements);
  const Elements each = parts.each();
  for (int other = 1; other < size(); ++other) combine(parts.part(other), parts.part(other - 1), each.count);
  if (kind == Scan::Exclusive) {
    for (int other = size() - 1; other > 0; --other)
      std::copy_n(parts.part(other - 1), each.bytes(), parts.part(other));
    std::fill_n(parts.part(0), each.bytes(), 0);
  }
  parts.returnEach();
}

}  // namespace weft::shmem
