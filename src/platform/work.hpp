#pragma once

// What a GPU's queue, or the CPU in its place, can be asked to do.

#include <weft/device/word.hpp>

namespace weft::detail {

struct Copy {
  char* to;
  const char* from;
  uint64_t bytes;
};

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

}  // namespace weft::detail
