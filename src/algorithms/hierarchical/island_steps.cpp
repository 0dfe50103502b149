#include "algorithms/hierarchical/island_steps.hpp"

namespace weft::detail {

namespace {

/// The others reduce a part each for the root, whose link could not carry all their inputs as fast.
void addSharedReduction(int members, int self, const Task& task, std::vector<Step>& steps) {
  const auto begin = [&](int member) {
    return cutAt(task.bytes, members - 1, member > task.root ? member - 1 : member);
  };
  const auto bytesOf = [&](int member) { return begin(member + 1) - begin(member); };
  ExchangeStep& step = addExchange(
      steps, members, cutAt(task.bytes, members - 1, 1),
      [&](int to) { return Exchange::Sent{task.in + begin(to), bytesOf(to)}; },
      [&](int from) {
        if (self == task.root) return Exchange::Received{task.out + begin(from), bytesOf(from)};
        return Exchange::Received{nullptr, from == self ? bytesOf(self) : 0};
      });
  step.parts.collector = task.root;
  step.parts.hasOneReceiver = true;
  step.parts.reduces = true;
  step.coverage = {.ranks = members};
}

}  // namespace

void addIslandTask(const TeamShape& island, int self, const Task& task, std::vector<Step>& steps) {
  using enum Collective;
  const Collective kind = task.collective;
  if (kind == AllReduce || kind == Barrier)
    return static_cast<void>(steps.emplace_back(AllReduceStep{task.in, task.out, task.bytes}));
  if (kind == Reduce && sharesReduction(island, task.bytes)) return addSharedReduction(island.ranks, self, task, steps);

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
  step.parts.hasOneReceiver = hasOneReceiver;
  step.parts.isShared = kind == AllGather || kind == Broadcast;
  step.parts.reduces = reduces(kind);
  step.coverage = {.ranks = island.ranks};
}

}  // namespace weft::detail
