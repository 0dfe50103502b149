#include "collective/schedule/island_steps.hpp"

namespace weft::detail {

void addIslandTask(const TeamShape& island, int self, const Task& task, std::vector<Step>& steps) {
  using enum Collective;
  const Collective kind = task.collective;
  if (kind == AllReduce || kind == Barrier || (kind == Reduce && sharesReduction(island, task.bytes))) {
    steps.emplace_back(AllReduceStep{task.in, kind != Reduce || self == task.root ? task.out : nullptr, task.bytes});
    return;
  }

  const bool hasOneSender = kind == Broadcast || kind == Scatter;
  const bool hasOneReceiver = kind == Reduce || kind == Gather;
  const uint64_t inStride = kind == ReduceScatter || kind == AllToAll || kind == Scatter ? task.bytes : 0;
  const uint64_t outStride = kind == AllGather || kind == AllToAll || kind == Gather ? task.bytes : 0;
  const auto flows = [&](int sender, int receiver) {
    return (!hasOneSender || sender == task.root) && (!hasOneReceiver || receiver == task.root);
  };
  ExchangeStep& step = addExchange(
      steps, island.ranks, task.bytes,
      [&](int to) { return flows(self, to) ? Exchange::Sent{task.in + to * inStride, task.bytes} : Exchange::Sent{}; },
      [&](int from) {
        return flows(from, self) ? Exchange::Received{task.out + from * outStride, task.bytes} : Exchange::Received{};
      });
  step.parts.directOffset = self * inStride;
  step.parts.sender = hasOneSender ? task.root : Exchange::kEveryone;
  step.parts.isShared = kind == AllGather || kind == Broadcast;
  step.parts.reduces = step.divides = reduces(kind);
}

}  // namespace weft::detail
