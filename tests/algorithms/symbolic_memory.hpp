#pragma once

// One rank's memory in a simulation. It holds no data, only where each byte came from.

#include <algorithm>
#include <array>
#include <cstdint>
#include <stdexcept>
#include <vector>

namespace weft::test {

/// Something that a schedule must not do.
struct Violation : std::logic_error {
  using logic_error::logic_error;
};

inline void require(bool holds, const char* otherwise) {
  if (!holds) throw Violation(otherwise);
}

struct Extent {
  uint64_t begin = 0;
  uint64_t bytes = 0;

  uint64_t end() const { return begin + bytes; }
  bool holds(Extent part) const { return begin <= part.begin && part.end() <= end(); }
  bool overlaps(Extent other) const { return std::max(begin, other.begin) < std::min(end(), other.end()); }
  bool operator==(const Extent&) const = default;
};

/// Bytes of `formula`, from its byte `offset` on. A formula is the hash of an input, or of a reduction of formulas.
struct Run {
  uint64_t formula;
  uint64_t offset;
  uint64_t bytes;

  bool operator==(const Run&) const = default;
};

/// Runs, one after the other. None continues the one before it, so equal contents compare equal.
using Content = std::vector<Run>;

inline void append(Content& content, Run run) {
  if (run.bytes == 0) return;
  Run* last = content.empty() ? nullptr : &content.back();
  if (last == nullptr || last->formula != run.formula || last->offset + last->bytes != run.offset) {
    content.push_back(run);
  } else {
    last->bytes += run.bytes;
  }
}

class SymbolicMemory {
 public:
  /// Throws unless all of it has been written.
  Content read(Extent extent) const {
    Content content;
    uint64_t at = extent.begin;
    for (auto cell = firstEndingAfter(at); at < extent.end(); ++cell) {
      require(cell != cells_.end() && cell->begin <= at, "it reads bytes that nobody has written");
      const uint64_t end = std::min(cell->end(), extent.end());
      append(content, cell->part(at, end).run);
      at = end;
    }
    return content;
  }

  void write(uint64_t at, const Content& content) {
    for (const Run& run : content) put({at, run}), at += run.bytes;
  }

 private:
  struct Cell {
    uint64_t begin;
    Run run;

    uint64_t end() const { return begin + run.bytes; }
    Cell part(uint64_t from, uint64_t to) const { return {from, {run.formula, run.offset + from - begin, to - from}}; }
  };

  std::vector<Cell>::const_iterator firstEndingAfter(uint64_t at) const {
    return std::ranges::partition_point(cells_, [&](const Cell& cell) { return cell.end() <= at; });
  }

  void put(const Cell& fresh) {
    const auto first = firstEndingAfter(fresh.begin);
    auto last = first;
    while (last != cells_.end() && last->begin < fresh.end()) ++last;
    std::array<Cell, 3> kept{};
    size_t count = 0;
    if (first != last && first->begin < fresh.begin) kept[count++] = first->part(first->begin, fresh.begin);
    kept[count++] = fresh;
    if (first != last && last[-1].end() > fresh.end()) kept[count++] = last[-1].part(fresh.end(), last[-1].end());
    cells_.insert(cells_.erase(first, last), kept.begin(), kept.begin() + count);
  }

  std::vector<Cell> cells_;  ///< Disjoint, and in order.
};

}  // namespace weft::test
