#pragma once

// A device's view of a `SymmetricHeap`. A pointer into this rank's heap, with a rank, names the same place in that
// rank's. The other end of a transfer is any memory of the caller.
//
// Requests are in no order with each other, except as `fence`, `quiet`, signals and barriers say. After a fault, calls
// that wait return false, or all ones in place of a value, and nothing is signalled. A pointer that is not symmetric or
// a rank out of range moves nothing, and is a fault.

#include <weft/device/conditions.hpp>
#include <weft/device/heap_team.hpp>

namespace weft {

enum class SignalOp { Set, Add };

struct SymmetricHeapDeviceHandle {
  WEFT_DEVICE_INLINE int rank() const { return rank_; }
  WEFT_DEVICE_INLINE int size() const { return size_; }
  /// For loops that poll. A GPU asks the host, which takes a microsecond or two.
  WEFT_DEVICE_INLINE bool failed() const { return detail::readHostFlags(watch_); }

  /// The team with that `HeapTeamDeviceHandle::id`. If there is none, its collectives are a fault.
  WEFT_DEVICE_INLINE HeapTeamDeviceHandle team(uint64_t id = HeapTeamDeviceHandle::kAllRanks) const {
    const uint32_t slot = detail::HeapTeamState::slotOf(id);
    return {{teams_ + (slot < teamCount_ ? slot : 0), id, core_, watch_, base_, bytes_}, hasFarPeers_};
  }

  /// Where this device can load and store that rank's object. Null if it cannot, or there is none, which is no fault.
  template <class T>
  WEFT_DEVICE_INLINE T* pointerTo(T* symmetric, int rank) const {
    return reinterpret_cast<T*>(map(symmetric, 1, rank));
  }

  /// Returns once `src` may be changed.
  template <Callers kCallers = Callers::Thread, class T>
  WEFT_DEVICE_INLINE bool put(T* dst, const T* src, size_t count, int rank, HeapContext context = {}) const {
    return transfer<kCallers>({dst, const_cast<T*>(src), detail::bytesOf<T>(count), false, true}, rank, context);
  }
  template <Callers kCallers = Callers::Thread, class T>
  WEFT_DEVICE_INLINE bool get(T* dst, const T* src, size_t count, int rank, HeapContext context = {}) const {
    return transfer<kCallers>({src, dst, detail::bytesOf<T>(count), true, true}, rank, context);
  }

  /// These two may use the caller's memory until the next `quiet`.
  template <Callers kCallers = Callers::Thread, class T>
  WEFT_DEVICE_INLINE bool startPut(T* dst, const T* src, size_t count, int rank, HeapContext context = {}) const {
    return transfer<kCallers>({dst, const_cast<T*>(src), detail::bytesOf<T>(count), false, false}, rank, context);
  }
  template <Callers kCallers = Callers::Thread, class T>
  WEFT_DEVICE_INLINE bool startGet(T* dst, const T* src, size_t count, int rank, HeapContext context = {}) const {
    return transfer<kCallers>({src, dst, detail::bytesOf<T>(count), true, false}, rank, context);
  }

  /// One element.
  template <class T>
  WEFT_DEVICE_INLINE bool store(T* dst, detail::Given<T> value, int rank, HeapContext context = {}) const {
    if constexpr (detail::kIsWord<T>) {
      if (char* there = mapValue(dst, rank)) {
        detail::storeValue(there, value);
        return true;
      }
      if (sizeof(T) == sizeof(uint64_t) && isAligned(dst)) {
        return core_->store(dst, detail::wordOf(value), {rank, context.index});
      }
    }
    const T copy = value;  // Keeps `value` in a register on the way above.
    return put(dst, &copy, 1, rank, context);
  }
  template <class T>
  WEFT_DEVICE_INLINE T load(const T* src, int rank, HeapContext context = {}) const {
    if constexpr (detail::kIsWord<T>) {
      if (const char* there = mapValue(src, rank)) return detail::loadValue<T>(there);
    }
    T value;
    if (!get(&value, src, 1, rank, context)) __builtin_memset(static_cast<void*>(&value), 0xff, sizeof value);
    return value;
  }

  /// The strides count elements.
  template <Callers kCallers = Callers::Thread, class T>
  WEFT_DEVICE_INLINE bool putStrided(T* dst, const T* src, ptrdiff_t dstStride, ptrdiff_t srcStride, size_t count,
                                     int rank, HeapContext context = {}) const {
    return forEach<kCallers>(
        count, [&](ptrdiff_t i) { return store(dst + i * dstStride, src[i * srcStride], rank, context); });
  }
  template <Callers kCallers = Callers::Thread, class T>
  WEFT_DEVICE_INLINE bool getStrided(T* dst, const T* src, ptrdiff_t dstStride, ptrdiff_t srcStride, size_t count,
                                     int rank, HeapContext context = {}) const {
    return forEach<kCallers>(
        count, [&](ptrdiff_t i) { return get(dst + i * dstStride, src + i * srcStride, 1, rank, context); });
  }

  /// Changes a word of that rank, which sees it after the callers' earlier puts to it.
  template <Callers kCallers = Callers::Thread>
  WEFT_DEVICE_INLINE bool signal(uint64_t* word, uint64_t value, SignalOp op, int rank,
                                 HeapContext context = {}) const {
    return detail::onceAmong<kCallers>([&] { return raise(word, value, op, rank, context); });
  }
  template <Callers kCallers = Callers::Thread, class T>
  WEFT_DEVICE_INLINE bool startPutWithSignal(T* dst, const T* src, size_t count, uint64_t* word, uint64_t value,
                                             SignalOp op, int rank, HeapContext context = {}) const {
    using ThreadGroup = detail::ThreadGroup<kCallers>;
    const uint64_t bytes = detail::bytesOf<T>(count);
    const bool isUsual = detail::allOf(WEFT_ON_GPU, isNear(dst, bytes, rank), isNear(word, sizeof *word, rank),
                                       isAligned(word), hasDirectAtomics_, op == SignalOp::Add || op == SignalOp::Set);
    if (__builtin_expect(!isUsual, 0)) {
      return maySignal(word, op, rank) && startPut<kCallers>(dst, src, count, rank, context) &&  // It joins them.
             ThreadGroup::all(ThreadGroup::index() != 0 || raise(word, value, op, rank, context));
    }
    // The look for a fault misses a GPU's cache, so it goes out together with the put's loads.
    ThreadGroup::join();
    const uint64_t faulted = detail::loadInBlock(watch_.faulted);
    weft::copy(mapNear(dst, rank), src, bytes, ThreadGroup::index(), ThreadGroup::count());
    ThreadGroup::join();
    return ThreadGroup::all(ThreadGroup::index() != 0 || raiseMapped(mapNear(word, rank), value, op, faulted));
  }
  template <Callers kCallers = Callers::Thread, class T>
  WEFT_DEVICE_INLINE bool putWithSignal(T* dst, const T* src, size_t count, uint64_t* word, uint64_t value, SignalOp op,
                                        int rank, HeapContext context = {}) const {
    if (!startPutWithSignal<kCallers>(dst, src, count, word, value, op, rank, context)) return false;
    return !hasFarPeers_ || detail::bytesOf<T>(count) <= detail::NicEntry::kInlineBytes ||
           detail::onceAmong<kCallers>([&] { return core_->finish({rank, context.index}); });
  }

  // Atomics take 4 or 8 bytes, and floating-point values only with `Set`. They are atomic with all ranks' atomics and
  // signals on a value of the same size. Those that return a value return the one from before.

  template <AtomicOp kOp, Callers kCallers = Callers::Thread, class T>
  WEFT_DEVICE_INLINE bool update(T* dst, detail::Given<T> value, int rank, HeapContext context = {}) const {
    uint64_t held = 0;
    return detail::onceAmong<kCallers>([&] { return change<kOp, Kind::Update>(dst, value, {}, rank, context, held); });
  }
  template <AtomicOp kOp, Callers kCallers = Callers::Thread, class T>
  WEFT_DEVICE_INLINE T fetchUpdate(T* dst, detail::Given<T> value, int rank, HeapContext context = {}) const {
    return fetch<kOp, Kind::FetchUpdate, kCallers>(dst, value, {}, rank, context);
  }
  template <Callers kCallers = Callers::Thread, class T>
  WEFT_DEVICE_INLINE T compareAndSwap(T* dst, detail::Given<T> expected, detail::Given<T> desired, int rank,
                                      HeapContext context = {}) const {
    return fetch<AtomicOp::Set, Kind::CompareSwap, kCallers>(dst, desired, expected, rank, context);
  }
  template <Callers kCallers = Callers::Thread, class T>
  WEFT_DEVICE_INLINE T atomicLoad(const T* src, int rank, HeapContext context = {}) const {
    using Word = detail::WordOf<T>;
    auto* word = reinterpret_cast<Word*>(const_cast<T*>(src));
    return detail::valueOf<T>(detail::wordAmong<kCallers>([&] {
      // A NIC's addition would write the word back.
      const bool loads = mapValue(src, rank) != nullptr || core_->postsToNic();
      return loads ? load(word, rank, context) : fetchUpdate<AtomicOp::Add>(word, 0, rank, context);
    }));
  }

  // Waits and tests look at numbers in this rank's own heap. Once a condition holds, the callers see what the value's
  // writer had ordered before it.

  template <Callers kCallers = Callers::Thread, class T>
  WEFT_DEVICE_INLINE bool waitUntil(const T* value, Comparison comparison, detail::Given<T> wanted) const {
    T seen{};
    return detail::onceAmong<kCallers>([&] { return await(value, comparison, wanted, seen); });
  }
  /// The same, but returns the value that met the condition.
  template <Callers kCallers = Callers::Thread>
  WEFT_DEVICE_INLINE uint64_t waitForSignal(const uint64_t* word, Comparison comparison, uint64_t wanted) const {
    uint64_t seen = 0;
    return detail::wordAmong<kCallers>([&] { return await(word, comparison, wanted, seen) ? seen : ~uint64_t{0}; });
  }
  template <class T>
  WEFT_DEVICE_INLINE bool test(const T* value, Comparison comparison, detail::Given<T> wanted) const {
    T seen;
    return isWatchable(value, 1, comparison) && detail::holds(value, comparison, wanted, seen);
  }

  // These six are for one thread. `Any` gives an index, or `kNoIndex`. `Some` lists all indices that it finds, and
  // gives their number. None waits for an empty set.

  template <class T>
  WEFT_DEVICE_INLINE bool waitForAll(const Conditions<T>& set) const {
    return search(set, Search::All, true, nullptr) != 0;
  }
  template <class T>
  WEFT_DEVICE_INLINE size_t waitForAny(const Conditions<T>& set) const {
    size_t index = kNoIndex;
    search(set, Search::Any, true, &index);
    return index;
  }
  template <class T>
  WEFT_DEVICE_INLINE size_t waitForSome(const Conditions<T>& set, size_t* indices) const {
    return search(set, Search::Some, true, indices);
  }
  template <class T>
  WEFT_DEVICE_INLINE bool testAll(const Conditions<T>& set) const {
    return search(set, Search::All, false, nullptr) != 0;
  }
  template <class T>
  WEFT_DEVICE_INLINE size_t testAny(const Conditions<T>& set) const {
    size_t index = kNoIndex;
    search(set, Search::Any, false, &index);
    return index;
  }
  template <class T>
  WEFT_DEVICE_INLINE size_t testSome(const Conditions<T>& set, size_t* indices) const {
    return search(set, Search::Some, false, indices);
  }

  /// The callers' later puts and atomics to each rank take effect after their earlier ones to it.
  template <Callers kCallers = Callers::Thread>
  WEFT_DEVICE_INLINE bool fence(HeapContext context = {}) const {
    return detail::onceAmong<kCallers>([&] {
      detail::orderingFence();
      return !hasFarPeers_ || core_->order(context.index);
    });
  }
  /// Waits until the callers' earlier requests are complete, at both ends.
  template <Callers kCallers = Callers::Thread>
  WEFT_DEVICE_INLINE bool quiet(HeapContext context = {}) const {
    return detail::onceAmong<kCallers>([&] {
      detail::fence();
      return (!hasFarPeers_ || core_->quiet(context.index)) && !watch_.hasFault();
    });
  }

  /// One thread, warp or block of each rank calls these at a time. None gets past before all have come. `barrier` also
  /// completes the callers' earlier requests first.
  template <Callers kCallers = Callers::Thread>
  WEFT_DEVICE_INLINE bool sync(HeapContext /*context*/ = {}) const {
    return detail::onceAmong<kCallers>([&] { return core_->arriveAndWait(); });
  }
  template <Callers kCallers = Callers::Thread>
  WEFT_DEVICE_INLINE bool barrier(HeapContext context = {}) const {
    return detail::onceAmong<kCallers>(
        [&] { return (!hasFarPeers_ || core_->quiet(context.index)) && core_->arriveAndWait(); });
  }

  // A lock is a word that starts as 0 on all ranks. Callers get it in the order in which they asked. Its low half
  // counts them, and its high half the turns that are over.

  WEFT_DEVICE_INLINE bool lock(uint64_t* word, HeapContext context = {}) const {
    const int home = homeOf(word);
    uint64_t seen = fetchUpdate<AtomicOp::Add>(word, 1, home, context);
    const auto turn = static_cast<uint32_t>((seen >> 32U) + seen);
    const auto isServed = [&] { return seen >> 32U == turn || (seen = atomicLoad(word, home, context), false); };
    detail::waitUntil(isServed,
                      [&] { return detail::Stall{watch_, detail::Awaited::Lock, detail::addressOf(word), 0}; });
    detail::orderingFence();
    return !watch_.hasFault();
  }
  WEFT_DEVICE_INLINE bool tryLock(uint64_t* word, HeapContext context = {}) const {
    const uint64_t seen = atomicLoad(word, homeOf(word), context);
    if (static_cast<uint32_t>(seen) != 0 || compareAndSwap(word, seen, seen + 1, homeOf(word), context) != seen) {
      return false;
    }
    detail::orderingFence();
    return true;
  }
  /// Completes the caller's requests first.
  WEFT_DEVICE_INLINE bool unlock(uint64_t* word, HeapContext context = {}) const {
    if (!quiet(context)) return false;
    const uint64_t seen = fetchUpdate<AtomicOp::Add>(word, UINT32_MAX, homeOf(word), context);
    if (static_cast<uint32_t>(seen) == 0) {
      detail::recordFault(watch_, detail::FaultCause::NotLocked, detail::Awaited::Nothing, detail::addressOf(word), 0);
    }
    return !watch_.hasFault();
  }

  /// A run of mapped ranks around this one. A GPU reads a kernel's arguments far sooner than the table in its memory.
  static constexpr uint32_t kMostNear = 16;

  detail::HeapCore* core_;
  char* base_;
  uint64_t bytes_;
  detail::Watch watch_;
  int rank_;
  int size_;
  uint32_t firstNear_;
  uint32_t nearCount_;
  bool hasFarPeers_;
  bool hasDirectAtomics_;  ///< The device's own atomics serve all mapped ranks. If not, the core decides for each.
  char* near_[kMostNear];
  detail::HeapTeamState* teams_;
  uint32_t teamCount_;

 private:
  using Kind = detail::HeapAtomic::Kind;
  enum class Search { All, Any, Some };

  template <class T>
  WEFT_DEVICE_INLINE static bool isAligned(const T* value) {
    return detail::addressOf(value) % sizeof(T) == 0;
  }

  WEFT_DEVICE_INLINE uint64_t offsetOf(const void* symmetric) const {
    return detail::addressOf(symmetric) - detail::addressOf(base_);
  }
  WEFT_DEVICE_INLINE bool isNear(const void* symmetric, uint64_t bytes, int rank) const {
    const uint64_t offset = offsetOf(symmetric);
    return detail::allOf(static_cast<uint32_t>(rank) - firstNear_ < nearCount_, offset <= bytes_,
                         bytes <= bytes_ - offset);
  }
  WEFT_DEVICE_INLINE char* mapNear(const void* symmetric, int rank) const {
    char* there = near_[static_cast<uint32_t>(rank) - firstNear_] + offsetOf(symmetric);
    if (there == nullptr) __builtin_unreachable();
    return there;
  }
  WEFT_DEVICE_INLINE char* map(const void* symmetric, uint64_t bytes, int rank) const {
    if (__builtin_expect(isNear(symmetric, bytes, rank), 1)) return mapNear(symmetric, rank);
    return core_->map(symmetric, bytes, rank);
  }
  template <class T>
  WEFT_DEVICE_INLINE char* mapValue(const T* symmetric, int rank) const {
    return isAligned(symmetric) ? map(symmetric, sizeof(T), rank) : nullptr;
  }

  /// Spreads the locks over the ranks.
  WEFT_DEVICE_INLINE int homeOf(const uint64_t* word) const {
    constexpr uint64_t kPage = 4096;  // Segments start at one on all ranks.
    return static_cast<int>(detail::addressOf(word) % kPage / sizeof *word % size_);
  }

  template <Callers kCallers>
  WEFT_DEVICE_INLINE bool transfer(detail::HeapTransfer asked, int rank, HeapContext context) const {
    using ThreadGroup = detail::ThreadGroup<kCallers>;
    char* there = map(asked.symmetric, asked.bytes, rank);
    if (there == nullptr) {
      return detail::onceAmong<kCallers>([&] { return core_->transfer(asked, {rank, context.index}); });
    }
    // memcpy may store a word twice, and so raise a flag again that its rank has seen and lowered.
    if (!WEFT_ON_GPU && !asked.gets && detail::tryStoreWord(there, asked.local, asked.bytes)) return true;
    // The block's cache may hold what the peer had there before.
    if (WEFT_ON_GPU && asked.gets && ThreadGroup::index() == 0) detail::orderingFence();
    ThreadGroup::join();
    weft::copy(asked.gets ? asked.local : there, asked.gets ? there : asked.local, asked.bytes, ThreadGroup::index(),
               ThreadGroup::count());
    ThreadGroup::join();
    return true;
  }

  template <Callers kCallers, class Work>
  WEFT_DEVICE_INLINE static bool forEach(size_t count, Work work) {
    using ThreadGroup = detail::ThreadGroup<kCallers>;
    ThreadGroup::join();
    bool isSound = true;
    for (size_t i = ThreadGroup::index(); i < count && isSound; i += ThreadGroup::count())
      isSound = work(static_cast<ptrdiff_t>(i));
    return ThreadGroup::all(isSound);
  }

  WEFT_DEVICE_INLINE bool maySignal(const uint64_t* word, SignalOp op, int rank) const {
    return core_->isOperation(op, SignalOp::Add) && (detail::allOf(isNear(word, sizeof *word, rank), isAligned(word)) ||
                                                     core_->isSymmetric(word, sizeof *word, sizeof *word, rank));
  }

  WEFT_DEVICE_INLINE bool raise(uint64_t* word, uint64_t value, SignalOp op, int rank, HeapContext context) const {
    if (!core_->isOperation(op, SignalOp::Add)) return false;
    // On a rank that is partly mapped, `HeapCore::send` has completed what went the other way.
    char* there = hasDirectAtomics_ ? mapValue(word, rank) : nullptr;
    if (there == nullptr) return core_->signal(word, value, op == SignalOp::Add, {rank, context.index});
    return raiseMapped(there, value, op, detail::loadInBlock(watch_.faulted));
  }
  WEFT_DEVICE_INLINE static bool raiseMapped(char* there, uint64_t value, SignalOp op, uint64_t faulted) {
    if (faulted != 0) return false;
    auto* word = reinterpret_cast<uint64_t*>(there);
    // Both pair with `detail::holds`.
    if (op == SignalOp::Add) {
      detail::addRelease(word, value);
    } else {
      detail::storeRelease(word, value);
    }
    return true;
  }

  template <AtomicOp kOp, Kind kKind, class T>
  WEFT_DEVICE_INLINE bool change(T* dst, T value, T expected, int rank, HeapContext context, uint64_t& held) const {
    static_assert(sizeof(T) == 4 || sizeof(T) == 8, "atomics take 4 or 8 bytes");
    static_assert(std::is_integral_v<T> || kOp == AtomicOp::Set, "only integers can be combined");
    auto* there = reinterpret_cast<detail::WordOf<T>*>(hasDirectAtomics_ ? mapValue(dst, rank) : nullptr);
    if (there == nullptr) {
      uint64_t fetched = 0;  // Keeps `held` in a register on the way below.
      const bool isDone = core_->atomic({dst, detail::wordOf(value), detail::wordOf(expected), sizeof(T), kOp, kKind},
                                        {rank, context.index}, fetched);
      held = fetched;
      return isDone;
    }
    if constexpr (kKind == Kind::CompareSwap) {
      held = detail::replaceWord(there, detail::wordOf(expected), detail::wordOf(value));
    } else if constexpr (kKind == Kind::Update && kOp == AtomicOp::Set) {
      detail::storeValue(there, value);
    } else {
      held = detail::updateWord<kOp>(there, detail::wordOf(value));
    }
    return true;
  }

  template <AtomicOp kOp, Kind kKind, Callers kCallers, class T>
  WEFT_DEVICE_INLINE T fetch(T* dst, T value, T expected, int rank, HeapContext context) const {
    uint64_t held = 0;
    return detail::valueOf<T>(detail::wordAmong<kCallers>(
        [&] { return change<kOp, kKind>(dst, value, expected, rank, context, held) ? held : ~uint64_t{0}; }));
  }

  template <class T>
  WEFT_DEVICE_INLINE bool isWatchable(const T* values, size_t count, Comparison comparison) const {
    static_assert(std::is_arithmetic_v<T> && detail::kIsWord<T>, "waits take integers, float and double");
    const uint64_t bytes = detail::bytesOf<T>(count);
    const bool isInHeap = detail::fits(offsetOf(values), bytes, bytes_);
    return core_->isOperation(comparison, Comparison::LessOrEqual) &&
           (detail::allOf(isInHeap, isAligned(values)) || count == 0 ||
            core_->isSymmetric(values, bytes, sizeof(T), rank_));
  }

  /// For a time-out's message, which shows a float's bits.
  template <class T>
  WEFT_DEVICE_INLINE static uint64_t reported(T value) {
    return std::is_integral_v<T> ? static_cast<uint64_t>(value) : detail::wordOf(value);
  }

  template <class T>
  WEFT_DEVICE_INLINE bool await(const T* value, Comparison comparison, T wanted, T& seen) const {
    const auto stall = [&] {
      return detail::Stall{watch_, detail::Awaited::Value, detail::addressOf(value), reported(seen)};
    };
    return isWatchable(value, 1, comparison) &&
           detail::waitUntil([&] { return detail::holds(value, comparison, wanted, seen); }, stall);
  }

  /// Returns how many it has listed; for `All`, 1 if they hold.
  template <class T>
  WEFT_DEVICE_INLINE size_t search(const Conditions<T>& set, Search kind, bool waits, size_t* indices) const {
    if (!isWatchable(set.values, set.count, set.comparison)) return 0;
    // Searches for any start all over the set, so that no value is passed over for good.
    const uint64_t turn = kind == Search::Any ? detail::fetchAddInDevice(&core_->searches, 1) : 0;
    const size_t start = set.count > 0 ? (turn * 0x9e3779b97f4a7c15 >> 32U) % set.count : 0;
    size_t step = 0;
    size_t found = 0;
    size_t lacking = kNoIndex;
    const auto isOver = [&] {
      lacking = kNoIndex;
      for (step = kind == Search::All ? step : 0; step < set.count && (kind != Search::Any || found == 0); ++step) {
        const size_t index = start + step - (start + step >= set.count ? set.count : 0);
        if (!set.has(index)) continue;
        if (!set.holdsAt(index)) {
          lacking = index;
          if (kind == Search::All) return !waits;
        } else if (kind != Search::All) {
          indices[found++] = index;
        }
      }
      return found > 0 || lacking == kNoIndex || !waits;
    };
    const auto stall = [&] {
      const T* value = set.values + lacking;
      return detail::Stall{watch_, detail::Awaited::Value, detail::addressOf(value),
                           reported(detail::loadValue<T>(value))};
    };
    detail::waitUntil(isOver, stall);
    return kind == Search::All ? lacking == kNoIndex : found;
  }
};

}  // namespace weft
