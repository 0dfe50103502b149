#include "heap/allocator.hpp"
#include "heap/teams.hpp"
#include "heap/with_globals.hpp"
#include "platform/device.hpp"
#include "platform/globals.hpp"

namespace weft::detail {

/// What a `SymmetricHeap` is made of. Its collective calls check that all ranks make the same one.
class HeapState {
 public:
  /// `globals` may be empty.
  HeapState(const Team& team, size_t bytes, const HeapOptions& options, std::span<char> globals);

  void* allocate(size_t bytes, size_t alignment);
  void deallocate(const void* pointer);
  void* reallocate(const void* pointer, size_t bytes);
  void barrier();
  void* pointerTo(const void* symmetric, int rank) const;
  void write(void* symmetric, const void* from, size_t bytes) const;

  const SymmetricHeapDeviceHandle& handle() const { return teams_.handle(); }
  HeapTeams& teams() { return teams_; }
  void check() const { team_->check(); }

 private:
  struct Call {
    enum class Kind : uint64_t { Make, Allocate, Deallocate, Reallocate, Barrier };

    Kind kind;
    uint64_t first = 0;
    uint64_t second = 0;
    int64_t teams = 0;

    bool operator==(const Call&) const = default;
    std::string describe() const;
  };

  /// Throws on all ranks unless they make the same call.
  void agreeOn(const Call& call);
  std::span<char> provide(size_t bytes, size_t globalBytes, const HeapOptions& options);
  /// The alignment of a heap of that size on every rank, and so the largest that a block can have.
  size_t alignmentFor(size_t heapBytes) const;
  /// The block's offset, or one of the two below.
  uint64_t nameOf(const void* pointer) const;
  uint64_t offsetOf(const void* block) const;
  uint64_t offsetOfRange(const void* symmetric, size_t bytes) const;
  uint64_t take(size_t bytes, size_t alignment);
  /// Returns whether it had to.
  bool clear(uint64_t offset, uint64_t bytes);

  static constexpr uint64_t kNull = UINT64_MAX;
  static constexpr uint64_t kNoBlock = UINT64_MAX - 1;

  const std::shared_ptr<TeamState> team_;
  TeamBuffer buffer_;
  const std::span<char> memory_;
  HeapRoutes routes_;
  HeapTeams teams_;
  Allocator allocator_;
  uint64_t used_ = 0;  ///< From here on, the memory has never been handed out.
};

HeapState::HeapState(const Team& team, size_t bytes, const HeapOptions& options, std::span<char> globals)
    : team_(stateOf(team, "Team")),
      memory_(provide(bytes, globals.size(), options)),
      routes_(*team_, {memory_, globals}, options),
      teams_(*team_, routes_, options.teams),
      allocator_(memory_.size()) {}

std::string HeapState::Call::describe() const {
  if (kind == Kind::Make) {
    return text("makes a heap of {} bytes for {} teams{}", first, teams,
                second > 0 ? text(", with {} of global variables", second) : "");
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

std::span<char> HeapState::provide(size_t bytes, size_t globalBytes, const HeapOptions& options) {
  constexpr size_t kMaxBytes = size_t{1} << 45U;
  agreeOn({Call::Kind::Make, bytes, globalBytes, options.teams});
  if (bytes == 0 || bytes > kMaxBytes) throwInvalid("a heap has from 1 byte to 32 TiB, not {} bytes", bytes);
  if (options.teams < 1 || options.teams > HeapTeams::kMostTeams) {
    throwInvalid("a heap has room for 1 to {} teams, not {}", HeapTeams::kMostTeams, options.teams);
  }
  if (team_->teamInfo().ranks() > HeapTeamSpace::kMostMembers) {
    throwInvalid("a heap has at most {} ranks, not {}", HeapTeamSpace::kMostMembers, team_->teamInfo().ranks());
  }
  bytes = roundUp(bytes, SymmetricHeap::kDefaultAlignment);
  // A GPU's memory is aligned already, and the host's costs nothing until it is touched.
  const size_t slack = isGpu(team_->teamInfo().device) ? 0 : alignmentFor(bytes);
  buffer_ = team_->allocate(bytes + tailBytesFor(options) + slack);
  return {static_cast<char*>(buffer_.data()) + (slack > 0 ? -addressOf(buffer_.data()) % slack : 0), bytes};
}

size_t HeapState::alignmentFor(size_t heapBytes) const {
  if (isGpu(team_->teamInfo().device)) return SymmetricHeap::kMaxAlignment;
  return std::max(SymmetricHeap::kMaxAlignment, std::bit_floor(heapBytes));
}

void* HeapState::allocate(size_t bytes, size_t alignment) {
  agreeOn({Call::Kind::Allocate, bytes, alignment});
  if (const size_t most = alignmentFor(memory_.size()); !std::has_single_bit(alignment) || alignment > most) {
    throwInvalid("an alignment in this heap is a power of two up to {} MiB, not {}", most >> 20U, alignment);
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

uint64_t HeapState::offsetOfRange(const void* symmetric, size_t bytes) const {
  const uint64_t offset = addressOf(symmetric) - addressOf(memory_.data());
  if (!fits(offset, bytes, memory_.size())) throwInvalid("{} bytes at {} do not lie in the heap", bytes, symmetric);
  return offset;
}

void* HeapState::pointerTo(const void* symmetric, int rank) const {
  checkRank(rank, team_->teamInfo().ranks());
  const uint64_t offset = offsetOfRange(symmetric, 1);
  return routes_.baseOf(rank) != nullptr ? routes_.baseOf(rank) + offset : nullptr;
}

void HeapState::write(void* symmetric, const void* from, size_t bytes) const {
  copyWith(team_->teamInfo().device, memory_.data() + offsetOfRange(symmetric, bytes), from, bytes);
}

uint64_t HeapState::take(size_t bytes, size_t alignment) {
  if (const std::optional<uint64_t> offset = allocator_.take(bytes, alignment)) return *offset;
  throwInvalid("the symmetric heap is full: it has {} bytes, its largest gap has {}, and {} are asked for{}",
               memory_.size(), allocator_.largestGap(), bytes,
               bytes <= allocator_.largestGap() ? text(", aligned to {}", alignment) : "");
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

namespace weft {

namespace {

detail::HeapState& inside(const SymmetricHeap& heap) { return *stateOf(heap, "SymmetricHeap"); }

std::shared_ptr<detail::HeapTeams> teamsOf(const SymmetricHeap& heap) {
  return {stateOf(heap, "SymmetricHeap"), &inside(heap).teams()};
}

}  // namespace

SymmetricHeap::SymmetricHeap(const Team& team, size_t bytes, const HeapOptions& options)
    : SymmetricHeap(detail::makeHeapWithGlobals(team, bytes, options, {})) {}

void* SymmetricHeap::allocateBytes(size_t bytes, size_t alignment) { return inside(*this).allocate(bytes, alignment); }

void SymmetricHeap::deallocate(const void* pointer) { inside(*this).deallocate(pointer); }

void* SymmetricHeap::reallocateBytes(const void* pointer, size_t bytes) {
  return inside(*this).reallocate(pointer, bytes);
}

void SymmetricHeap::barrier() { inside(*this).barrier(); }

void* SymmetricHeap::pointerTo(const void* symmetric, int rank) const {
  return inside(*this).pointerTo(symmetric, rank);
}

void SymmetricHeap::write(void* symmetric, const void* from, size_t bytes) {
  inside(*this).write(symmetric, from, bytes);
}

HeapTeam SymmetricHeap::team() const { return detail::HeapMembership::ofAllRanks(teamsOf(*this)); }

HeapTeam SymmetricHeap::team(const std::vector<int>& ranks) {
  return detail::HeapMembership::of(teamsOf(*this), ranks);
}

SymmetricHeap::DeviceHandle SymmetricHeap::deviceHandle() const { return inside(*this).handle(); }

void SymmetricHeap::check() const { inside(*this).check(); }

std::span<char> detail::exposeGlobals() { return shareGlobals(); }

SymmetricHeap detail::makeHeapWithGlobals(const Team& team, size_t bytes, const HeapOptions& options,
                                          std::span<char> globals) {
  return SymmetricHeap(Handle(std::make_shared<HeapState>(team, bytes, options, globals)));
}

}  // namespace weft
