#pragma once

#include "algorithms/hierarchical/schedule.hpp"

namespace weft::detail {

/// Where the `index`-th of `parts` begins. No element is cut, and aligned buffers give aligned parts.
inline uint64_t cutAt(uint64_t bytes, int parts, int index) {
  constexpr uint64_t kUnit = 128;
  return std::min(bytes, divideUp(bytes, parts * kUnit) * kUnit * index);
}

/// Appends an exchange among `members`, with `sent(member)` and `received(member)` as its parts.
template <class Sent, class Received>
ExchangeStep& addExchange(std::vector<Step>& steps, int members, uint64_t longest, Sent sent, Received received) {
  auto& step = std::get<ExchangeStep>(steps.emplace_back(std::in_place_type<ExchangeStep>));
  step.parts.longest = longest;
  step.parts.sender = step.parts.collector = Exchange::kEveryone;
  for (int member = 0; member < members; ++member) {
    step.parts.sent[member] = sent(member);
    step.parts.received[member] = received(member);
  }
  return step;
}

/// A whole collective among an island, in one step. `self` and the task's root are indices in the island.
void addIslandTask(const TeamShape& island, int self, const Task& task, std::vector<Step>& steps);

}  // namespace weft::detail
