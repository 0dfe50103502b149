#pragma once

// What every team must get right, wherever its ranks are. All ranks call each of these.

#include <random>

#include "team/workbench.hpp"

namespace weft::test {

/// Makes up problems on which all ranks agree, if they start from one seed and ask for the same.
class Inventor {
 public:
  enum class Style {
    Neat,     ///< Whole multiples of 16 bytes at aligned addresses.
    InPlace,  ///< The same, and in place where the call allows it.
    Ragged,   ///< Odd counts. Each rank has offsets of its own, and some are in place.
  };

  Inventor(const Rank& rank, uint64_t seed);

  /// Its largest buffer has about `bytes`.
  Problem invent(Call call, size_t bytes, Style style);
  Problem invent(Call call, size_t bytes) { return invent(call, bytes, static_cast<Style>(random_() % 3)); }
  /// One of each call for each size.
  std::vector<Problem> everyCall(const std::vector<size_t>& sizes);
  /// Any calls, with sizes of every order of magnitude up to `mostBytes`.
  std::vector<Problem> mixture(size_t length, size_t mostBytes);

 private:
  const Rank& rank_;
  std::mt19937_64 random_;
};

/// Every call at each of `sizes`, in bytes of its largest buffer.
void drillSizes(const Rank& self, const Team& team, const std::vector<size_t>& sizes,
                Workbench::Memory memory = Workbench::Memory::Plain);
/// Every call that has a root, from each.
void drillRoots(const Rank& self, const Team& team);
/// Every reduction with every type and operation.
void drillTypes(const Rank& self, const Team& team, size_t bytes);
/// Mixed calls with nothing between them, on ranks that are now and then late.
void drillMixture(const Rank& self, const Team& team, size_t length, size_t mostBytes,
                  Workbench::Memory memory = Workbench::Memory::Plain);
/// No rank leaves a barrier before the last has come.
void drillBarrier(const Rank& self, Team team);

/// What `self` is in a team of `members`. It still settles with all ranks of the test.
Rank amongMembers(const Rank& self, const std::vector<int>& members);
/// The team has that rank and size, and every call is exact.
void expectWorking(const Rank& member, const Team& team);

/// Makes `calls`, and gives the text of the fault that they lead to, or nothing if none has come within 10 s. A rank
/// that needed nothing from the culprit may finish its calls, and learn of it afterwards.
std::string faultAfter(const Rank& self, const Team& team, const std::function<void()>& calls, ErrorCode code);
testing::AssertionResult mentions(const std::string& text, const std::vector<std::string>& words);

}  // namespace weft::test
