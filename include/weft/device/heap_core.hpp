#pragma once

// What a symmetric heap's calls do when the peer's memory is not mapped. Each function here is for one thread, and is
// kept out of the callers' kernels.

#include <weft/device/copy.hpp>
#include <weft/device/nic_context.hpp>
#include <weft/device/port_order.hpp>
#include <weft/device/ring.hpp>
#include <weft/device/word.hpp>

namespace weft {

/// Where a device posts to its NIC, each context has queues of its own, and `fence` and `quiet` cover only that one.
/// Any index will do, and any number of threads may share it.
struct HeapContext {
  uint32_t index = 0;
};

}  // namespace weft

namespace weft::detail {

/// The bytes of `count` elements, or more than any heap has.
template <class T>
WEFT_DEVICE_INLINE uint64_t bytesOf(size_t count) {
  constexpr uint64_t kEach = sizeof(std::conditional_t<std::is_void_v<T>, char, T>);
  return count <= ~uint64_t{0} / kEach ? count * kEach : ~uint64_t{0};
}

/// The heap itself, and in an OpenSHMEM program its global variables.
inline constexpr uint32_t kHeapSegments = 2;

/// The heap's own data, after the users' part of the first segment. A `HeapTeamSpace` for each team follows it.
struct HeapTail {
  static constexpr uint64_t kStageBytes = 1 << 20;
  static constexpr uint32_t kMostStages = 64;

  /// By a barrier's round: the number of the latest barrier in which that round's peer has reached it.
  struct alignas(128) Flag {
    uint64_t number;
  } flags[32];
  alignas(128) char unused[128];
  /// For local memory that is not registered.
  char stages[kStageBytes];
};

struct HeapPeer {
  char* bases[kHeapSegments];  ///< Null unless it is mapped.
  Watch watch;
  NicWindow windows[kHeapSegments];
  RingHandle<PortSlot> ring;  ///< Unless the device posts to its NIC.
  MemoryId firstId;           ///< Of its segments, which the ring's slots follow. This rank's own start at 0.
  bool isFar;                 ///< Some requests to it go through the ring or the NIC.
  bool hasAtomics;            ///< The device's own atomics there are atomic with those of all other ranks.
};

/// Who a request is for, and on which context.
struct HeapTarget {
  int rank;
  uint32_t context;
};

struct HeapTransfer {
  const void* symmetric;
  void* local;
  uint64_t bytes;
  bool gets;
  bool waits;             ///< Until the local memory is free, or filled.
  bool isInTail = false;  ///< `symmetric` lies in the heap's own data, which no user may name.
};

struct HeapAtomic {
  enum class Kind : uint8_t { Update, FetchUpdate, CompareSwap };

  const void* symmetric;
  uint64_t value;
  uint64_t expected;
  uint32_t bytes;
  AtomicOp op;
  Kind kind;
};

/// In the device's own memory.
struct HeapCore {
  /// Null if it is not mapped, or no such memory.
  WEFT_DEVICE_OUTLINE char* map(const void* symmetric, uint64_t bytes, int peer) const {
    const Place place = find(symmetric, bytes);
    char* base = place.isValid() && hasRank(peer) ? peers[peer].bases[place.segment] : nullptr;
    return base != nullptr ? base + place.offset : nullptr;
  }

  static constexpr uint64_t kNowhere = ~uint64_t{0};
  /// The same on all ranks for symmetric memory, and else `kNowhere`.
  WEFT_DEVICE_OUTLINE uint64_t placeOf(const void* symmetric, uint64_t bytes) const {
    const Place place = find(symmetric, bytes);
    return place.isValid() ? uint64_t{place.segment} << 60U | place.offset : kNowhere;
  }

  WEFT_DEVICE_INLINE bool postsToNic() const { return pool.paths_ != nullptr; }

  /// These two record a fault if the check fails.
  WEFT_DEVICE_OUTLINE bool isSymmetric(const void* symmetric, uint64_t bytes, uint32_t alignment, int peer) const {
    if (!hasRank(peer)) return refuse(FaultCause::NoSuchRank, peer, size);
    if (!find(symmetric, bytes).isValid()) return refuse(FaultCause::NotSymmetric, addressOf(symmetric), bytes);
    return addressOf(symmetric) % alignment == 0 ||
           refuse(FaultCause::MisalignedValue, addressOf(symmetric), alignment);
  }
  template <class Enum>
  WEFT_DEVICE_INLINE bool isOperation(Enum value, Enum last) const {
    return static_cast<uint32_t>(value) <= static_cast<uint32_t>(last) ||
           refuse(FaultCause::NoSuchOperation, static_cast<int>(value), 0);
  }

  // The rest return false on a fault.

  WEFT_DEVICE_OUTLINE bool transfer(HeapTransfer asked, HeapTarget target) {
    if (asked.bytes == 0) return isSymmetric(bases[0], 0, 1, target.rank);
    if (!asked.isInTail && !isSymmetric(asked.symmetric, asked.bytes, 1, target.rank)) return false;
    const Place remote = asked.isInTail ? Place{0, addressOf(asked.symmetric) - addressOf(bases[0])}
                                        : find(asked.symmetric, asked.bytes);
    Request request{asked.gets ? Order::kGet : Order::kPut, remote, find(asked.local, asked.bytes), asked.bytes};
    if (!asked.gets && asked.bytes <= inlineBytes()) request.inlined = static_cast<const char*>(asked.local);
    if (request.inlined != nullptr || request.local.isValid()) {
      return send(request, target, asked.waits && request.inlined == nullptr);
    }
    Rest rest{this, asked, target};
    keepInMemory(&rest);  // In registers, it would push the values of the caller's loop out of theirs.
    return withStage(target.rank, [&](uint32_t stage) {
      request.local = {0, static_cast<uint64_t>(tail()->stages + stage * stageBytes() - bases[0])};
      while (rest.asked.bytes > 0) {
        if (!rest.core->passThroughStage(request, rest)) return false;
      }
      return true;
    });
  }

  /// A store or an addition that follows all earlier puts to that rank.
  WEFT_DEVICE_OUTLINE bool signal(const uint64_t* word, uint64_t value, bool adds, HeapTarget target) {
    if (!isSymmetric(word, sizeof value, sizeof value, target.rank)) return false;
    const Place place = find(word, sizeof value);
    if (uint64_t* there = mapForChange(place, target.rank, !adds)) {
      if (watch().hasFault()) return false;
      if (adds) {
        addRelease(there, value);
      } else {
        storeRelease(there, value);
      }
      return true;
    }
    if (postsToNic() && !adds) pathTo(target).fence();
    return send({adds ? Order::kFetchAdd : Order::kStore, place, {}, 0, value}, target, false);
  }

  /// A plain store, which a wait never sees in parts.
  WEFT_DEVICE_OUTLINE bool store(const void* word, uint64_t value, HeapTarget target) {
    return isSymmetric(word, sizeof value, sizeof value, target.rank) &&
           send({Order::kStore, find(word, sizeof value), {}, 0, value}, target, false);
  }

  /// The same for two neighbouring words of the heap's own data, which may land in any order.
  WEFT_DEVICE_OUTLINE bool storeInTail(uint64_t offset, uint64_t first, uint64_t second, HeapTarget target) {
    return send({Order::kStore, {0, offset + sizeof first}, {}, 0, second}, target, false) &&
           send({Order::kStore, {0, offset}, {}, 0, first}, target, false);
  }

  /// Through a proxy, the owner carries it out. A NIC only adds to, or compares and swaps, 8 bytes.
  WEFT_DEVICE_OUTLINE bool atomic(HeapAtomic asked, HeapTarget target, uint64_t& held) {
    using Kind = HeapAtomic::Kind;
    using Part = WordForm::Part;
    if (!isSymmetric(asked.symmetric, asked.bytes, asked.bytes, target.rank)) return false;
    Request request{asked.kind == Kind::CompareSwap ? Order::kCompareSwap : Order::kFetchAdd,
                    find(asked.symmetric, asked.bytes),
                    {},
                    0,
                    asked.value,
                    asked.expected};
    const uint64_t skipped = request.remote.offset % sizeof(uint64_t);
    const bool isWhole = asked.bytes == sizeof(uint64_t);
    request.remote.offset -= skipped;
    request.form = {static_cast<uint8_t>(asked.op), isWhole ? Part::Whole : skipped == 0 ? Part::Low : Part::High};
    if (uint64_t* there = mapForChange(request.remote, target.rank, false)) {
      held = WordUpdate{there, asked.value, asked.expected, asked.kind == Kind::CompareSwap, request.form}.apply();
      return true;
    }
    if (postsToNic() && !(isWhole && (asked.kind == Kind::CompareSwap || asked.op == AtomicOp::Add))) {
      return changeThroughNic(asked, request, target, held);
    }
    return asked.kind == Kind::Update ? send(request, target, false) : fetch(request, target, held);
  }

  /// Waits until earlier requests to that rank are complete.
  WEFT_DEVICE_OUTLINE bool finish(HeapTarget target) const {
    const HeapPeer& peer = peers[target.rank];
    if (!peer.isFar) return true;
    if (postsToNic()) return pathTo(target).quiet(kDefaultSpinCount);
    const uint64_t count = peer.ring.pushed();
    const auto isDone = [&] { return peer.ring.hasPassed(count) || (help(target.rank), false); };
    const auto stall = [&] { return Stall{peer.watch, Awaited::Proxy, count, loadRelaxed(peer.ring.tail)}; };
    return waitUntil(isDone, stall) && !peer.watch.hasFault();
  }

  WEFT_DEVICE_OUTLINE bool quiet(uint32_t context) const {
    if (postsToNic()) return pool.shared(context).quiet();
    for (int peer = 0; peer < size; ++peer) {
      if (!finish({peer, context})) return false;
    }
    return true;
  }

  /// A connection keeps words behind earlier puts, but two puts may show in any order.
  WEFT_DEVICE_OUTLINE bool order(uint32_t context) const {
    return postsToNic() ? pool.shared(context).fence() : quiet(context);
  }

  /// A dissemination barrier. Each flag has one writer and only rises, so a store will do. A NIC may place two
  /// stores out of order, so there it is an addition.
  WEFT_DEVICE_OUTLINE bool arriveAndWait() {
    const uint64_t number = ++barriers;
    // Only long waits read the host's status, so a run of short ones would miss its fault.
    if (number % 1024 == 0 ? readHostFlags(watch()) : watch().hasFault()) return false;
    uint64_t* flag = &tail()->flags[0].number;
    for (int distance = 1; distance < size; distance *= 2, flag += sizeof(HeapTail::Flag) / sizeof number) {
      const int next = rank + distance - (rank + distance >= size ? size : 0);
      const auto offset = static_cast<uint64_t>(reinterpret_cast<char*>(flag) - bases[0]);
      if (char* base = peers[next].bases[0]) {
        storeRelease(reinterpret_cast<uint64_t*>(base + offset), number);  // Pairs with the acquire below.
      } else if (!send({postsToNic() ? Order::kFetchAdd : Order::kStore, {0, offset}, {}, 0, postsToNic() ? 1 : number},
                       {next, 0}, false)) {
        return false;
      }
      const int before = rank - distance + (rank < distance ? size : 0);
      const auto stall = [&] { return Stall{peers[before].watch, Awaited::Barrier, number, 0}; };
      if (!waitUntil([&] { return loadAcquire(flag) >= number; }, stall)) return false;
    }
    return true;
  }

  const HeapPeer* peers;
  int rank;
  int size;
  char* bases[kHeapSegments];
  uint64_t sizes[kHeapSegments];  ///< Without the tail.
  NicWindow windows[kHeapSegments];
  NicContextPoolDeviceHandle pool;  ///< Empty unless the device posts to its NIC.
  uint64_t* results;                ///< In host memory, where the proxy puts a word for each stage.
  uint32_t stages;
  /// Lets a CPU thread do the proxy's work for one rank, instead of waking it.
  void (*helpProxy)(void* proxy, int rank);
  void* proxy;

  alignas(128) uint64_t barriers;
  uint64_t searches;
  uint64_t stagesTried;
  uint64_t claims[HeapTail::kMostStages];

 private:
  using Order = PortOrder;

  struct Place {
    uint32_t segment;
    uint64_t offset;

    WEFT_DEVICE_INLINE bool isValid() const { return segment < kHeapSegments; }
  };

  struct Request {
    uint32_t action;
    Place remote;
    Place local;
    uint64_t bytes;
    uint64_t value = 0;
    uint64_t expected = 0;
    const char* inlined = nullptr;  ///< Instead of `local`. It is copied at once.
    uint64_t* result = nullptr;
    WordForm form{};
  };

  /// What is left of a transfer through a stage.
  struct Rest {
    const HeapCore* core;
    HeapTransfer asked;
    HeapTarget target;
  };

  WEFT_DEVICE_INLINE uint64_t stageBytes() const { return HeapTail::kStageBytes / stages; }
  WEFT_DEVICE_INLINE Watch watch() const { return peers[rank].watch; }
  WEFT_DEVICE_INLINE HeapTail* tail() const { return reinterpret_cast<HeapTail*>(bases[0] + sizes[0]); }
  WEFT_DEVICE_INLINE bool hasRank(int peer) const { return peer >= 0 && peer < size; }
  WEFT_DEVICE_INLINE NicPath& pathTo(HeapTarget target) const {
    return pool.shared(target.context).paths_[target.rank];
  }
  WEFT_DEVICE_INLINE uint64_t inlineBytes() const {
    return postsToNic() ? NicEntry::kInlineBytes : PortSlot::kInlineBytes;
  }

  WEFT_DEVICE_INLINE Place find(const void* pointer, uint64_t bytes) const {
    uint32_t segment = 0;
    for (; segment < kHeapSegments; ++segment) {
      const uint64_t offset = addressOf(pointer) - addressOf(bases[segment]);
      if (sizes[segment] > 0 && fits(offset, bytes, sizes[segment])) return {segment, offset};
    }
    return {segment, 0};
  }

  /// Null unless the device itself may change that word, if only by a store. A NIC's atomics are atomic only with each
  /// other, so where it does any, it does all.
  WEFT_DEVICE_INLINE uint64_t* mapForChange(Place place, int peer, bool onlyStores) const {
    char* base = peers[peer].bases[place.segment];
    const bool isDirect = base != nullptr && !postsToNic() && (onlyStores || peers[peer].hasAtomics);
    return isDirect ? reinterpret_cast<uint64_t*>(base + place.offset) : nullptr;
  }

  WEFT_DEVICE_INLINE bool refuse(FaultCause cause, uint64_t expected, uint64_t seen) const {
    recordFault(watch(), cause, Awaited::Nothing, expected, seen);
    return false;
  }

  WEFT_DEVICE_INLINE void help([[maybe_unused]] int peer) const {
#if !WEFT_ON_GPU
    helpProxy(proxy, peer);
#endif
  }

  /// All inside the loop, so that a lane with a stage never waits for a neighbour that needs one.
  template <class Work>
  WEFT_DEVICE_INLINE bool withStage(int peer, Work work) {
    bool isDone = false;
    const auto tryOnce = [&] {
      const auto stage = static_cast<uint32_t>(fetchAddInDevice(&stagesTried, 1)) % stages;
      if (!passReplaceInDevice(claims + stage, 0, 1)) return false;  // Pairs with the release below.
      isDone = work(stage);
      if (isDone) releaseInDevice(claims + stage, 0);  // Else it may still be written.
      return true;
    };
    waitUntil(tryOnce, [&] { return Stall{peers[peer].watch, Awaited::Proxy, 0, 0}; });
    return isDone;
  }

  WEFT_DEVICE_INLINE bool passThroughStage(Request& request, Rest& rest) const {
    HeapTransfer& asked = rest.asked;
    const auto staged = [&] { return rest.core->bases[0] + request.local.offset; };
    request.bytes = smaller(stageBytes(), asked.bytes);
    if (!asked.gets) copyAlone(staged(), static_cast<const char*>(asked.local), request.bytes);
    if (!send(request, rest.target, true)) return false;
    if (asked.gets) copyAlone(static_cast<char*>(asked.local), staged(), request.bytes);
    asked.local = static_cast<char*>(asked.local) + request.bytes;
    asked.bytes -= request.bytes;
    request.remote.offset += request.bytes;
    return true;
  }

  WEFT_DEVICE_OUTLINE bool send(const Request& request, HeapTarget target, bool waits) const {
    // Loads and stores that reach the same rank keep their order with it, since it is over before they go on.
    const bool isAlsoMapped = peers[target.rank].bases[0] != nullptr;
    if (isAlsoMapped) fence();
    const bool isSent = postsToNic() ? post(request, target) : push(request, target.rank);
    return isSent && ((!waits && !isAlsoMapped) || finish(target));
  }

  WEFT_DEVICE_INLINE bool push(const Request& request, int peerRank) const {
    const HeapPeer& peer = peers[peerRank];
    const auto fill = [&](PortSlot& slot, uint64_t position) {
      Order order{request.action,
                  0,
                  peer.firstId + request.remote.segment,
                  request.local.segment,
                  request.remote.offset,
                  request.local.offset,
                  request.bytes};
      if (request.inlined != nullptr) {
        copyAlone(slot.payload, request.inlined, request.bytes);
        order.local = peer.firstId + kHeapSegments;
        order.localOffset = addressOf(slot.payload) - addressOf(peer.ring.slots);
      } else {
        slot.word = {request.value, request.expected, request.result, request.form};
      }
      slot.order = order;
      storeRelease(&slot.filledFor, position + 1);
    };
    peer.ring.push(fill, kDefaultSpinCount);
    help(peerRank);
    return !peer.watch.hasFault();
  }

  WEFT_DEVICE_INLINE bool post(const Request& request, HeapTarget target) const {
    NicPath& path = pathTo(target);
    const NicWindow& remote = peers[target.rank].windows[request.remote.segment];
    const bool stores = request.action == Order::kStore;
    const char* inlined = stores ? reinterpret_cast<const char*>(&request.value) : request.inlined;
    const uint64_t bytes = stores ? sizeof request.value : request.bytes;
    NicOrder order;
    if (request.action == Order::kFetchAdd) {
      order.addSignal(remote, request.remote.offset, request.value, path.sink.place);
    } else {
      // No address of a window lets the bytes of two lanes look like one range.
      const NicWindow local = inlined != nullptr ? NicWindow{0, bytes, inlined, 0, 0} : windows[request.local.segment];
      order.addTransfer(request.action == Order::kGet ? NicOpcode::Read : NicOpcode::Write, remote,
                        request.remote.offset, local, inlined != nullptr ? 0 : request.local.offset, bytes,
                        path.sink.place);
    }
    return path.post(order);
  }

  /// Compares and swaps the word around the value, which succeeds once it is unchanged for a round trip.
  WEFT_DEVICE_INLINE bool changeThroughNic(const HeapAtomic& asked, Request& request, HeapTarget target,
                                           uint64_t& held) {
    const bool compares = asked.kind == HeapAtomic::Kind::CompareSwap;
    const bool onlyReads = !compares && asked.op == AtomicOp::Add && asked.value == 0;
    const uint64_t shift = request.form.part == WordForm::Part::High ? 32 : 0;
    const uint64_t mask = ~uint64_t{0} >> (64 - 8 * asked.bytes);
    uint64_t seen = asked.expected << shift;
    bool isSound = true;
    const auto isOver = [&] {
      if (!onlyReads) {
        const uint64_t wanted = combined(asked.op, seen >> shift, asked.value) & mask;
        request = {Order::kCompareSwap, request.remote, {}, 0, (seen & ~(mask << shift)) | wanted << shift, seen};
      }
      isSound = fetch(request, target, seen);
      held = seen >> shift & mask;
      return !isSound || onlyReads || seen == request.expected || (compares && held != asked.expected);
    };
    return waitUntil(isOver, [&] { return Stall{watch(), Awaited::Calm, addressOf(asked.symmetric), 0}; }) && isSound;
  }

  WEFT_DEVICE_OUTLINE bool fetch(Request& request, HeapTarget target, uint64_t& held) {
    if (!postsToNic()) {
      return withStage(target.rank, [&](uint32_t stage) {
        request.result = results + stage;
        return send(request, target, true) && (held = loadRelaxed(request.result), true);
      });
    }
    if (peers[target.rank].bases[0] != nullptr) fence();
    const NicRemoteMemory remote{peers[target.rank].windows[request.remote.segment],
                                 static_cast<uint32_t>(target.rank)};
    const NicContext context = pool.shared(target.context);
    return request.action == Order::kFetchAdd
               ? context.fetchAdd(remote, request.remote.offset, request.value, held)
               : context.compareAndSwap(remote, request.remote.offset, request.expected, request.value, held);
  }
};

}  // namespace weft::detail
