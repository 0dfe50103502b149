// Across islands, a collective goes within each island, then along the rails, then within each island again.
//
// Ranks that make different calls get different steps, and might never exchange a message that shows it. So each
// island's first step with others is one of all its members, and the islands' first members send the next island
// their call's signature.

#include "algorithms/hierarchical/rail.hpp"

namespace weft::detail {

namespace {

class Scheduler {
 public:
  Scheduler(const RankLayout& layout, const CheckedCall& call, std::vector<Step>& steps)
      : layout_(layout), call_(call), steps_(steps) {}

  void addAll() {
    using enum Collective;
    const size_t first = steps_.size();
    const Collective kind = call_.collective;
    if (kind == AllReduce || kind == Barrier) {
      addReduction(call_.in, call_.out, call_.bytes, {});
    } else if (kind == Reduce) {
      inPieces(layout_.temporary.size(), [&](uint64_t at, uint64_t bytes) {
        addReduction(call_.in + at, isRoot() ? call_.out + at : temporary_, bytes, rootIsland());
      });
    } else if (kind == Broadcast) {
      addBroadcast();
    } else if (kind == AllGather || kind == ReduceScatter) {
      inPieces(layout_.temporary.size() / topology_.ranks(), [&](uint64_t at, uint64_t bytes) {
        if (kind == AllGather) {
          addAllGather(at, bytes);
        } else {
          addReduceScatter(at, bytes);
        }
      });
    } else {
      addDirect();
    }
    addCallCheck(first);
  }

 private:
  /// What each rail has of a buffer.
  struct Shares {
    int rails;
    std::function<uint64_t(int rail)> begin;

    uint64_t bytesOf(int rail) const { return rail < rails ? begin(rail + 1) - begin(rail) : 0; }
    uint64_t longest() const {
      uint64_t most = 0;
      for (int rail = 0; rail < rails; ++rail) most = std::max(most, bytesOf(rail));
      return most;
    }
  };

  bool isRoot() const { return layout_.rank == call_.root; }
  int rootIsland() const { return topology_.islandOf(call_.root); }
  bool isAlone() const { return members_ == 1; }
  /// That step also multiplies by the scalar.
  bool reducesInIsland() const { return !isAlone() || call_.scalar; }
  /// Between two groups, halving saves no traffic.
  bool isWhole(uint64_t bytes) const { return bytes <= (topology_.groups() == 2 ? kMaxWholeBytes : 32 << 10); }

  template <class Add>
  void inPieces(uint64_t room, Add add) const {
    constexpr uint64_t kAlignment = 16;
    const uint64_t longest = room / kAlignment * kAlignment;
    uint64_t at = 0;
    do {
      add(at, std::min(call_.bytes - at, longest));
      at += longest;
    } while (at < call_.bytes);
  }

  Shares evenShares(uint64_t bytes) const {
    const int rails = isWhole(bytes) ? 1 : topology_.rails();
    return {rails, [=](int rail) { return cutAt(bytes, rails, rail); }};
  }

  Rail evenRail(const Shares& shares, const char* from, char* buffer, uint64_t bytes) const {
    const auto boundary = [&shares, this](int position) {
      return shares.begin(self_) + cutAt(shares.bytesOf(self_), topology_.groups(), position);
    };
    return {layout_, from, buffer, boundary, isWhole(bytes), steps_};
  }

  Shares rowShares(uint64_t rowBytes) const {
    return {topology_.rails(), [=, this](int rail) { return topology_.firstRow(rail, 0) * rowBytes; }};
  }

  Rail rowRail(uint64_t rowBytes) const {
    const auto boundary = [=, this](int position) { return topology_.firstRow(self_, position) * rowBytes; };
    return {layout_, temporary_, temporary_, boundary, false, steps_};
  }

  char* rowOf(int member, uint64_t rowBytes) const {
    return temporary_ + topology_.rowOf(topology_.members(island_)[member]) * rowBytes;
  }

  uint64_t guestBoundary(uint64_t rowBytes) const {
    const int group = topology_.groupOf(island_);
    return topology_.hasGuest(group) ? topology_.rowOf(topology_.members(topology_.headOf(group) + 1)[self_]) * rowBytes
                                     : 0;
  }

  template <class Sent, class Received>
  ExchangeStep& addExchange(uint64_t longest, Sent sent, Received received) const {
    return std::get<ExchangeStep>(
        steps_.emplace_back(ExchangeStep{exchangeAmong(members_, longest, sent, received), {}}));
  }

  /// Each rail's member gets the island's reduction of its share.
  void reduceToRails(const Shares& shares, const char* from, char* to) const {
    const auto sent = [&](int rail) {
      return rail < shares.rails ? Exchange::Sent{from + shares.begin(rail), shares.bytesOf(rail)} : Exchange::Sent{};
    };
    const auto received = [&](int) {
      return self_ < shares.rails ? Exchange::Received{to + shares.begin(self_), shares.bytesOf(self_)}
                                  : Exchange::Received{};
    };
    ExchangeStep& step = addExchange(shares.longest(), sent, received);
    step.parts.reduces = true;
    step.coverage = {.ranks = members_};
  }

  /// Each rail's member gives its share to all, or to `receiver`.
  void gatherFromRails(const Shares& shares, char* buffer, std::optional<int> receiver = {}) const {
    const auto sent = [&](int member) {
      const bool gives = self_ < shares.rails && receiver.value_or(member) == member;
      return gives ? Exchange::Sent{buffer + shares.begin(self_), shares.bytesOf(self_)} : Exchange::Sent{};
    };
    const auto received = [&](int rail) {
      const bool takes = rail < shares.rails && receiver.value_or(self_) == self_;
      return takes ? Exchange::Received{buffer + shares.begin(rail), shares.bytesOf(rail)} : Exchange::Received{};
    };
    if (!isAlone()) addExchange(shares.longest(), sent, received).parts.isShared = !receiver;
  }

  void addIslandBarrier() const {
    if (!isAlone()) steps_.emplace_back(BarrierStep{});
  }

  void addCopy(char* to, const char* from) const {
    if (to != from) steps_.emplace_back(Rows{to, from, call_.bytes, 0, nullptr, 1, false});
  }

  /// A piece of each rank's part of the input goes to that rank's row.
  void addPacking(uint64_t at, uint64_t bytes) const {
    steps_.emplace_back(Rows{temporary_, call_.in + at, bytes, call_.bytes, layout_.ranksByRow, rows(), true});
  }

  void addReduction(const char* in, char* buffer, uint64_t bytes, Rail::Island target) const {
    const Shares shares = evenShares(bytes);
    if (reducesInIsland()) reduceToRails(shares, in, buffer);
    if (self_ < shares.rails) {
      Rail rail = evenRail(shares, reducesInIsland() ? buffer : in, buffer, bytes);
      rail.reduce(target);
      rail.gather(target);
    }
    if (!target) gatherFromRails(shares, buffer);
    if (target == island_) gatherFromRails(shares, buffer, topology_.indexOf(call_.root));
  }

  void addBroadcast() const {
    const bool isSource = island_ == rootIsland();
    if (!isSource) {
      addIslandBarrier();
    } else if (isAlone()) {
      addCopy(call_.out, call_.in);
    } else {
      const CheckedCall within{call_.collective, call_.in, call_.out, call_.bytes, topology_.indexOf(call_.root)};
      steps_.emplace_back(ExchangeStep{exchangeOf(members_, self_, within), {}});
    }
    const Shares shares = evenShares(call_.bytes);
    if (self_ < shares.rails) {
      Rail rail = evenRail(shares, call_.out, call_.out, call_.bytes);
      rail.scatterFrom(rootIsland());
      rail.gather({}, rootIsland());
    }
    if (!isSource) gatherFromRails(shares, call_.out);
  }

  void addAllGather(uint64_t at, uint64_t bytes) const {
    const int rails = topology_.rails();
    addExchange(
        bytes,
        [&](int member) { return member == self_ % rails ? Exchange::Sent{call_.in + at, bytes} : Exchange::Sent{}; },
        [&](int member) {
          return member % rails == self_ ? Exchange::Received{rowOf(member, bytes), bytes} : Exchange::Received{};
        });
    if (self_ < rails) {
      Rail rail = rowRail(bytes);
      rail.collectGuest(guestBoundary(bytes));
      rail.gather();
    }
    gatherFromRails(rowShares(bytes), temporary_);
    steps_.emplace_back(Rows{call_.out + at, temporary_, bytes, call_.bytes, layout_.ranksByRow, rows(), false});
  }

  void addReduceScatter(uint64_t at, uint64_t bytes) const {
    const int rails = topology_.rails();
    addPacking(at, bytes);
    if (reducesInIsland()) reduceToRails(rowShares(bytes), temporary_, temporary_);
    if (self_ < rails) {
      Rail rail = rowRail(bytes);
      rail.reduce();
      rail.returnGuest(guestBoundary(bytes));
    }
    addExchange(
        bytes,
        [&](int member) {
          return member % rails == self_ ? Exchange::Sent{rowOf(member, bytes), bytes} : Exchange::Sent{};
        },
        [&](int member) {
          return member == self_ % rails ? Exchange::Received{call_.out + at, bytes} : Exchange::Received{};
        });
  }

  /// Each byte has one way to go, so it goes there in a message of its own.
  void addDirect() const {
    addIslandBarrier();
    if (self_ == 0) steps_.emplace_back(TransferStep{});  // For the check, which must not wait behind other messages.
    if (call_.collective != Collective::AllToAll) return addMessages(0, call_.bytes);
    // Always in pieces, since a peer may be working in place.
    inPieces(layout_.temporary.size() / topology_.ranks(),
             [&](uint64_t at, uint64_t bytes) { addMessages(at, bytes); });
  }

  void addMessages(uint64_t at, uint64_t bytes) const {
    const bool scatters = call_.collective != Collective::Gather;
    const bool gathers = call_.collective != Collective::Scatter;
    const bool setsAside = scatters && gathers && call_.in == call_.out;
    const auto flows = [&](int sender, int receiver) {
      return (gathers || sender == call_.root) && (scatters || receiver == call_.root);
    };
    const auto from = [&](int peer) -> const char* {
      return setsAside ? temporary_ + topology_.rowOf(peer) * bytes
                       : call_.in + (scatters ? peer * call_.bytes : 0) + at;
    };
    const auto to = [&](int peer) { return call_.out + (gathers ? peer * call_.bytes : 0) + at; };
    const int self = layout_.rank;

    if (setsAside) {
      addPacking(at, bytes);
    } else if (at == 0 && flows(self, self)) {
      addCopy(to(self), from(self));
    }
    TransferStep step;
    const bool isWithAll = (scatters && gathers) || isRoot();
    for (int peer = isWithAll ? 0 : call_.root; peer < (isWithAll ? topology_.ranks() : call_.root + 1); ++peer) {
      if (peer != self && flows(self, peer)) step.list.push_back({peer, true, const_cast<char*>(from(peer)), bytes});
      if (peer != self && flows(peer, self)) step.list.push_back({peer, false, to(peer), bytes});
    }
    steps_.emplace_back(std::move(step));
  }

  void addCallCheck(size_t first) const {
    const int islands = topology_.islands();
    const bool beginsWithSwap =
        islands == 2 && !infoOf(call_.collective).hasRoot() && call_.collective != Collective::AllToAll;
    if (self_ != 0 || beginsWithSwap) return;
    const auto isTransfer = [](const Step& step) { return std::holds_alternative<TransferStep>(step); };
    std::vector<Transfer>& transfers =
        std::get<TransferStep>(*std::find_if(steps_.begin() + first, steps_.end(), isTransfer)).list;
    const auto leaderAt = [&](int distance) { return topology_.members((island_ + distance) % islands).front(); };
    transfers.insert(transfers.begin(), {{leaderAt(1), true, nullptr, 0}, {leaderAt(islands - 1), false, nullptr, 0}});
  }

  uint32_t rows() const { return topology_.ranks(); }

  const RankLayout& layout_;
  const CheckedCall& call_;
  std::vector<Step>& steps_;
  const Topology& topology_ = layout_.topology;
  const int island_ = topology_.islandOf(layout_.rank);
  const int self_ = topology_.indexOf(layout_.rank);
  const int members_ = static_cast<int>(topology_.members(island_).size());
  char* const temporary_ = layout_.temporary.data();
};

}  // namespace

void schedule(const RankLayout& layout, const CheckedCall& call, std::vector<Step>& steps) {
  Scheduler(layout, call, steps).addAll();
}

}  // namespace weft::detail
