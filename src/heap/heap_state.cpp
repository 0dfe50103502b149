#include "heap/heap_state.hpp"

#include "platform/upload.hpp"

namespace weft::detail {

HeapState::HeapState(const Team& team, size_t bytes, const HeapOptions& options, std::span<char> globals)
    : team_(stateOf(team, "Team")),
      memory_(provide(bytes, globals.size())),
      routes_(*team_, {memory_, globals}, options),
      allocator_(memory_.size()) {}

std::string HeapState::Call::describe() const {
  if (kind == Kind::Make) {
    return text("makes a heap of {} bytes{}", first, second > 0 ? text(", with {} of global variables", second) : "");
  }
  if (kind == Kind::Allocate) return text("allocates {} bytes, aligned to {}", first, second);
  if (kind == Kind::Barrier) return "calls the heap's barrier";
  const std::string block = first == kNull      ? "a null pointer"
                            : first == kNoBlock ? "a pointer that is no block of the heap"
                                                : text("the block at offset {}", first);
  return kind == Kind::Deallocate ? "frees " + block : text("resizes {} to {} bytes", block, second);
}

void HeapState::agreeOn(const Call& call) {
  team_->calls().beginHostCollective(Collective::Heap);
  std::vector<Call> calls(team_->teamInfo().ranks(), call);
  team_->links().bootstrap->allGather(calls.data(), sizeof call);
  const auto other = std::ranges::find_if(calls, [&](const Call& each) { return each != calls.front(); });
  if (other == calls.end()) return;
  throwInvalid("the ranks made different calls: rank 0 {}, and rank {} {}", calls.front().describe(),
               other - calls.begin(), other->describe());
}

std::span<char> HeapState::provide(size_t bytes, size_t globalBytes) {
  constexpr size_t kMaxBytes = size_t{1} << 45U;
  agreeOn({Call::Kind::Make, bytes, globalBytes});
  if (bytes == 0 || bytes > kMaxBytes) throwInvalid("a heap has from 1 byte to 32 TiB, not {} bytes", bytes);
  bytes = roundUp(bytes, SymmetricHeap::kDefaultAlignment);
  // A GPU's memory is aligned already, and the host's costs nothing until it is touched.
  const size_t slack = isGpu(team_->teamInfo().device) ? 0 : SymmetricHeap::kMaxAlignment;
  buffer_ = team_->allocate(bytes + sizeof(HeapTail) + slack);
  return {static_cast<char*>(buffer_.data()) + (slack > 0 ? -addressOf(buffer_.data()) % slack : 0), bytes};
}

void* HeapState::allocate(size_t bytes, size_t alignment) {
  agreeOn({Call::Kind::Allocate, bytes, alignment});
  if (!std::has_single_bit(alignment) || alignment > SymmetricHeap::kMaxAlignment) {
    throwInvalid("an alignment is a power of two up to 2 MiB, not {}", alignment);
  }
  if (bytes == 0) return nullptr;
  const uint64_t offset = take(bytes, alignment);
  if (clear(offset, bytes)) team_->confirm();  // No peer may write there before.
  return memory_.data() + offset;
}

void HeapState::deallocate(const void* pointer) {
  routes_.finish();
  agreeOn({Call::Kind::Deallocate, nameOf(pointer)});
  if (pointer != nullptr) allocator_.giveBack(offsetOf(pointer));
}

void* HeapState::reallocate(const void* pointer, size_t bytes) {
  routes_.finish();
  agreeOn({Call::Kind::Reallocate, nameOf(pointer), bytes});
  if (bytes == 0) throwInvalid("a block cannot be resized to nothing; free it");
  const uint64_t former = offsetOf(pointer);
  const uint64_t kept = std::min<uint64_t>(bytes, allocator_.sizeAt(former).value_or(0));
  uint64_t offset = former;
  if (!allocator_.resize(former, bytes)) {
    offset = take(bytes, SymmetricHeap::kDefaultAlignment);
    copyWith(team_->teamInfo().device, memory_.data() + offset, pointer, kept);
    allocator_.giveBack(former);
  }
  clear(offset + kept, bytes - kept);
  team_->confirm();
  return memory_.data() + offset;
}

uint64_t HeapState::nameOf(const void* pointer) const {
  const uint64_t offset = addressOf(pointer) - addressOf(memory_.data());
  return pointer == nullptr ? kNull : allocator_.sizeAt(offset) ? offset : kNoBlock;
}

uint64_t HeapState::offsetOf(const void* block) const {
  if (nameOf(block) >= kNoBlock) throwInvalid("{} is no block of the symmetric heap, or has been freed", block);
  return nameOf(block);
}

uint64_t HeapState::take(size_t bytes, size_t alignment) {
  if (const std::optional<uint64_t> offset = allocator_.take(bytes, alignment)) return *offset;
  throwInvalid("the symmetric heap is full: it has {} bytes, its largest gap has {}, and {} are asked for",
               memory_.size(), allocator_.largestGap(), bytes);
}

bool HeapState::clear(uint64_t offset, uint64_t bytes) {
  const uint64_t used = std::exchange(used_, std::max(used_, offset + bytes));
  if (offset >= used || bytes == 0) return false;
  fillWithZeros(team_->teamInfo().device, memory_.data() + offset, std::min(bytes, used - offset));
  return true;
}

void HeapState::barrier() {
  routes_.finish();
  agreeOn({Call::Kind::Barrier});
}

}  // namespace weft::detail
