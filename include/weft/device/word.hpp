#pragma once

// Atomic access to values of 1 to 8 bytes, at system scope. It is relaxed on a GPU. On the CPU it acquires and
// releases, which costs x86 nothing and stands in for the fences that ThreadSanitizer cannot see.

#include <cstring>
#include <type_traits>
#include <weft/device/atomic.hpp>

namespace weft {

enum class AtomicOp { Add, And, Or, Xor, Set };

namespace detail {

template <class T>
inline constexpr bool kIsWord = sizeof(T) == 1 || sizeof(T) == 2 || sizeof(T) == 4 || sizeof(T) == 8;

/// The unsigned type of the same size.
template <class T>
using WordOf = std::conditional_t<
    sizeof(T) == 1, uint8_t,
    std::conditional_t<sizeof(T) == 2, uint16_t, std::conditional_t<sizeof(T) == 4, unsigned, unsigned long long>>>;

template <class T>
WEFT_DEVICE_INLINE WordOf<T> wordOf(T value) {
  WordOf<T> word;
  __builtin_memcpy(&word, &value, sizeof word);
  return word;
}

/// From the word's low bytes.
template <class T>
WEFT_DEVICE_INLINE T valueOf(uint64_t word) {
  T value;
  __builtin_memcpy(&value, &word, sizeof value);
  return value;
}

template <class T>
WEFT_DEVICE_INLINE T loadValue(const void* from) {
  const auto* word = static_cast<const volatile WordOf<T>*>(from);
#if WEFT_ON_NVIDIA
  return valueOf<T>(*word);
#else
  return valueOf<T>(__atomic_load_n(word, WEFT_ON_GPU ? __ATOMIC_RELAXED : __ATOMIC_ACQUIRE));
#endif
}

template <class T>
WEFT_DEVICE_INLINE void storeValue(void* to, T value) {
  auto* word = static_cast<volatile WordOf<T>*>(to);
#if WEFT_ON_NVIDIA
  *word = wordOf(value);
#else
  __atomic_store_n(word, wordOf(value), WEFT_ON_GPU ? __ATOMIC_RELAXED : __ATOMIC_RELEASE);
#endif
}

/// False unless the bytes are one aligned word at `to`.
template <class Word = uint64_t>
WEFT_DEVICE_INLINE bool tryStoreWord(void* to, const void* from, size_t bytes) {
  if (bytes != sizeof(Word)) {
    if constexpr (sizeof(Word) > 1) return tryStoreWord<WordOf<char[sizeof(Word) / 2]>>(to, from, bytes);
    return false;
  }
  if (reinterpret_cast<uintptr_t>(to) % sizeof(Word) != 0) return false;
  Word word;
  __builtin_memcpy(&word, from, sizeof word);
  storeValue(to, word);
  return true;
}

WEFT_DEVICE_INLINE uint64_t combined(AtomicOp op, uint64_t held, uint64_t value) {
  if (op == AtomicOp::Add) return held + value;
  if (op == AtomicOp::And) return held & value;
  if (op == AtomicOp::Or) return held | value;
  return op == AtomicOp::Xor ? held ^ value : value;
}

/// How an atomic that its owner carries out changes an aligned word of 8 bytes. All zeros add to the whole.
struct WordForm {
  enum class Part : uint8_t { Whole, Low, High };

  uint8_t op;  ///< An `AtomicOp`, unless it compares and swaps.
  Part part;   ///< The operands and the result are as wide as that.
};

// These two are for 4 and 8 bytes, and return what the word held.

template <AtomicOp kOp, class Word>
WEFT_DEVICE_INLINE Word updateWord(Word* word, Word value) {
#if WEFT_ON_NVIDIA
  if (kOp == AtomicOp::Add) return atomicAdd_system(word, value);
  if (kOp == AtomicOp::And) return atomicAnd_system(word, value);
  if (kOp == AtomicOp::Or) return atomicOr_system(word, value);
  return kOp == AtomicOp::Xor ? atomicXor_system(word, value) : atomicExch_system(word, value);
#elif WEFT_ON_AMD
  if (kOp == AtomicOp::Add) return __atomic_fetch_add(word, value, __ATOMIC_RELAXED);
  if (kOp == AtomicOp::Set) return __atomic_exchange_n(word, value, __ATOMIC_RELAXED);
  return changeBySwapping(word, [value](Word held) { return static_cast<Word>(combined(kOp, held, value)); });
#else
  constexpr int kOrder = __ATOMIC_ACQ_REL;
  if (kOp == AtomicOp::Add) return __atomic_fetch_add(word, value, kOrder);
  if (kOp == AtomicOp::And) return __atomic_fetch_and(word, value, kOrder);
  if (kOp == AtomicOp::Or) return __atomic_fetch_or(word, value, kOrder);
  return kOp == AtomicOp::Xor ? __atomic_fetch_xor(word, value, kOrder) : __atomic_exchange_n(word, value, kOrder);
#endif
}

template <class Word>
WEFT_DEVICE_INLINE Word replaceWord(Word* word, Word expected, Word value) {
#if WEFT_ON_NVIDIA
  return atomicCAS_system(word, expected, value);
#else
  __atomic_compare_exchange_n(word, &expected, value, false, WEFT_ON_GPU ? __ATOMIC_RELAXED : __ATOMIC_ACQ_REL,
                              WEFT_ON_GPU ? __ATOMIC_RELAXED : __ATOMIC_ACQUIRE);
  return expected;
#endif
}

/// An atomic that gives what it replaced.
struct WordUpdate {
  uint64_t* word;
  uint64_t value;
  uint64_t expected;
  bool compares;
  WordForm form;

  WEFT_DEVICE_INLINE uint64_t apply() const {
    if (form.part == WordForm::Part::Whole) return applyTo(reinterpret_cast<WordOf<uint64_t>*>(word));
    return applyTo(reinterpret_cast<WordOf<uint32_t>*>(word) + (form.part == WordForm::Part::High ? 1 : 0));
  }

 private:
  template <class Word>
  WEFT_DEVICE_INLINE Word applyTo(Word* target) const {
    const auto operand = static_cast<Word>(value);
    const auto op = static_cast<AtomicOp>(form.op);
    if (compares) return replaceWord(target, static_cast<Word>(expected), operand);
    if (op == AtomicOp::Add) return updateWord<AtomicOp::Add>(target, operand);
    if (op == AtomicOp::And) return updateWord<AtomicOp::And>(target, operand);
    if (op == AtomicOp::Or) return updateWord<AtomicOp::Or>(target, operand);
    return op == AtomicOp::Xor ? updateWord<AtomicOp::Xor>(target, operand)
                               : updateWord<AtomicOp::Set>(target, operand);
  }
};

}  // namespace detail

}  // namespace weft
