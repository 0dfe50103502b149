// Across islands, a collective goes within each island, then along the rails, then within each island again.
//
// Ranks that make different calls get different steps, and might never exchange a message that shows it. So each
// island's first step with others is one of all its members, and the islands' first members send the next island
// their call's signature.

#include <cmath>

#include "algorithms/hierarchical/recursive_doubling.hpp"

namespace weft::detail {

namespace {

class Scheduler {
 public:
  Scheduler(const RankLayout& layout, const CheckedCall& call, std::vector<Step>& steps)
      : layout_(layout), call_(call), steps_(steps) {}

  bool addAll() {
    using enum Collective;
    const size_t first = steps_.size();
    const Collective kind = call_.collective;
    // Between two islands, halving saves no traffic.
    const bool isSmall = call_.bytes <= (topology_.islands() == 2 ? kMaxWholeBytes : 32 << 10);
    if (kind == AllReduce || kind == Barrier || kind == Reduce) {
      const Rail::Island target = kind == Reduce ? Rail::Island(rootIsland()) : std::nullopt;
      if (isSmall) {
        addSmallReduction(target);
      } else {
        addReduction(target);
      }
    } else if (kind == Broadcast && isSmall) {
      addSmallBroadcast();
    } else if (kind == Broadcast) {
      addBroadcast();
    } else if (kind == AllGather) {
      addAllGather();
    } else if (kind == ReduceScatter) {
      addReduceScatter();
    } else {
      addDirect();
    }
    addCallCheck(first);
    return isPipelined_;
  }

 private:
  using Stage = Stages::value_type;

  static constexpr uint64_t kAlignment = 16;
  /// Covers what `cutAt` rounds up.
  static constexpr uint64_t kPadding = 256;

  /// A range of the message, or of each rank's row. `memory` is its own part of the temporary buffer.
  struct Piece {
    uint64_t at;
    uint64_t bytes;
    char* memory;
  };

  /// What each rail has of a piece.
  struct Shares {
    int rails;
    uint64_t bytes;

    uint64_t begin(int rail) const { return cutAt(bytes, rails, rail); }
    uint64_t bytesOf(int rail) const { return begin(rail + 1) - begin(rail); }
  };

  bool isRoot() const { return layout_.rank == call_.root; }
  int rootIsland() const { return topology_.islandOf(call_.root); }
  bool isAlone() const { return members_ == 1; }
  /// That step also multiplies by the scalar.
  bool reducesInIsland() const { return !isAlone() || call_.scalar; }
  int levels() const { return static_cast<int>(topology_.levels().size()); }

  void add(Stage stage) const {
    if (stage) steps_.push_back({*std::move(stage)});
  }

  /// Cuts the message into pieces, and adds the `stagesOf(piece)`. A piece needs its memory for `depth` stages, and may
  /// have `longestIn(memory)` bytes. `totalBytes` are those of the call's larger buffer.
  template <class Longest, class StagesOf>
  void addInPieces(uint64_t totalBytes, int depth, Longest longestIn, StagesOf stagesOf) {
    // The first piece overlaps nothing, and each costs a launch and a trip, in which a host's links move about this
    // much.
    constexpr double kBytesPerRound = 2 << 20;
    const auto wanted =
        static_cast<uint64_t>(layout_.overlaps ? std::sqrt(static_cast<double>(totalBytes) / kBytesPerRound) : 1);
    const bool isOnePiece = wanted <= 1 && call_.bytes <= longestIn(layout_.temporary.size());
    const uint64_t parts = layout_.overlaps && !isOnePiece ? depth : 1;
    const uint64_t memory = layout_.temporary.size() / parts / kPadding * kPadding;
    const uint64_t longest = std::max(longestIn(memory) / kAlignment * kAlignment, kAlignment);
    const uint64_t pieces = isOnePiece ? 1 : std::max(wanted, divideUp(call_.bytes, longest));
    const uint64_t each =
        isOnePiece ? call_.bytes : std::min(roundUp<uint64_t>(divideUp(call_.bytes, pieces), 512), longest);

    isPipelined_ = layout_.overlaps && !isOnePiece;
    Pipeline pipeline(isPipelined_, steps_);
    for (uint64_t index = 0; index == 0 || index * each < call_.bytes; ++index) {
      const uint64_t at = index * each;
      pipeline.addPiece(stagesOf(Piece{at, std::min(call_.bytes - at, each), temporary_ + index % parts * memory}));
    }
    pipeline.finish();
  }

  // Steps within the island.

  template <class Sent, class Received>
  ExchangeStep exchangeStep(uint64_t longest, Sent sent, Received received) const {
    return {exchangeAmong(members_, longest, sent, received), {.ranks = members_}};
  }

  Stage barrierOfIsland() const { return isAlone() ? Stage() : BarrierStep{}; }
  static Stage copyOf(char* to, const char* from, uint64_t bytes) {
    return to == from ? Stage() : Rows{to, from, bytes, 0, nullptr, 1, false};
  }

  /// Each rail's member gets the island's reduction of its share, at `own`.
  Stage reduceToRails(Shares shares, const char* from, char* own) const {
    if (!reducesInIsland()) return {};
    ExchangeStep step = exchangeStep(
        shares.bytesOf(0), [&](int rail) { return Exchange::Sent{from + shares.begin(rail), shares.bytesOf(rail)}; },
        [&](int) { return Exchange::Received{own, shares.bytesOf(self_)}; });
    step.parts.reduces = true;
    return step;
  }

  /// Each rail's member gives its share, at `own`, to all or to `receiver`.
  Stage gatherFromRails(Shares shares, const char* own, char* to, std::optional<int> receiver = {}) const {
    if (isAlone()) return {};
    const auto sent = [&](int member) {
      return receiver.value_or(member) == member ? Exchange::Sent{own, shares.bytesOf(self_)} : Exchange::Sent{};
    };
    const auto received = [&](int rail) {
      if (receiver.value_or(self_) != self_) return Exchange::Received{};
      return Exchange::Received{to + shares.begin(rail), shares.bytesOf(rail)};
    };
    ExchangeStep step = exchangeStep(shares.bytesOf(0), sent, received);
    step.parts.isShared = !receiver;
    return step;
  }

  Stage broadcastInIsland(uint64_t at, uint64_t bytes) const {
    if (island_ != rootIsland()) return at == 0 ? barrierOfIsland() : Stage();
    if (isAlone()) return copyOf(call_.out + at, call_.in + at, bytes);
    const CheckedCall within{call_.collective, isRoot() ? call_.in + at : nullptr, call_.out + at, bytes,
                             topology_.indexOf(call_.root)};
    return ExchangeStep{exchangeOf(members_, self_, within), {}};
  }

  // Collectives whose message is cut evenly.

  std::optional<int> receiverOf(Rail::Island target) const {
    return target ? std::optional(topology_.indexOf(call_.root)) : std::nullopt;
  }

  Rail evenRail(uint64_t bytes, const char* from, char* buffer, Stages& stages) const {
    return {layout_, from, buffer, [=, this](int position) { return cutAt(bytes, topology_.islands(), position); },
            stages};
  }

  void addSmallReduction(Rail::Island target) const {
    const Shares shares{1, call_.bytes};
    char* own = target && !isRoot() ? temporary_ : call_.out;
    add(reduceToRails(shares, call_.in, own));
    if (self_ == 0)
      RecursiveDoubling(layout_, reducesInIsland() ? own : call_.in, own, call_.bytes, steps_).reduce(target);
    if (target.value_or(island_) == island_) add(gatherFromRails(shares, own, call_.out, receiverOf(target)));
  }

  void addReduction(Rail::Island target) {
    const uint64_t ahead = Rail::receivedAhead(topology_);
    const uint64_t islands = topology_.islands();
    // Only the root has an output to work in.
    const uint64_t positions = ahead + (target ? islands : 0);
    const auto longestIn = [&](uint64_t memory) {
      return positions == 0
                 ? call_.bytes + kPadding
                 : (memory - std::min(memory, (ahead + 1) * kPadding)) / positions * islands * topology_.rails();
    };
    const int depth = target ? Rail::reducingStages(topology_) + levels() + 2 : 2;
    addInPieces(call_.bytes, depth, longestIn, [&](Piece piece) {
      const Shares shares{topology_.rails(), piece.bytes};
      const uint64_t begin = piece.at + shares.begin(self_);
      char* own = target && !isRoot() ? piece.memory : call_.out + begin;
      Stages stages{reduceToRails(shares, call_.in + piece.at, own)};
      Rail rail = evenRail(shares.bytesOf(self_), reducesInIsland() ? own : call_.in + begin, own, stages);
      rail.reduce(piece.memory + (target ? roundUp(shares.bytesOf(0), kAlignment) : 0));
      rail.gather(target);
      const bool gathers = target.value_or(island_) == island_;
      char* to = !target || isRoot() ? call_.out + piece.at : nullptr;
      stages.push_back(gathers ? gatherFromRails(shares, own, to, receiverOf(target)) : Stage());
      return stages;
    });
  }

  void addSmallBroadcast() const {
    add(broadcastInIsland(0, call_.bytes));
    if (self_ == 0) RecursiveDoubling(layout_, call_.out, call_.out, call_.bytes, steps_).broadcastFrom(rootIsland());
    if (island_ != rootIsland()) add(gatherFromRails({1, call_.bytes}, call_.out, call_.out));
  }

  void addBroadcast() {
    const auto longestIn = [&](uint64_t /*memory*/) { return call_.bytes + kPadding; };
    addInPieces(call_.bytes, 1, longestIn, [&](Piece piece) {
      const Shares shares{topology_.rails(), piece.bytes};
      char* own = call_.out + piece.at + shares.begin(self_);
      Stages stages{broadcastInIsland(piece.at, piece.bytes)};
      Rail rail = evenRail(shares.bytesOf(self_), own, own, stages);
      rail.scatterFrom(rootIsland());
      rail.gather({}, rootIsland());
      stages.push_back(island_ != rootIsland() ? gatherFromRails(shares, own, call_.out + piece.at) : Stage());
      return stages;
    });
  }

  // Collectives with a row for each rank. A rail's member has that rail's rows of a piece, packed, in the piece's
  // memory.

  uint64_t rowsOn(int rail) const {
    return rail < topology_.rails() ? topology_.firstRow(rail + 1, 0) - topology_.firstRow(rail, 0) : 0;
  }
  int railOf(int member) const { return member % topology_.rails(); }
  char* packedRowOf(int member, Piece piece) const {
    return piece.memory +
           (topology_.rowOf(topology_.members(island_)[member]) - topology_.firstRow(self_, 0)) * piece.bytes;
  }

  Rail rowRail(Piece piece, Stages& stages) const {
    const auto boundary = [=, this](int position) {
      return (topology_.firstRow(self_, position) - topology_.firstRow(self_, 0)) * piece.bytes;
    };
    return {layout_, piece.memory, piece.memory, boundary, stages};
  }

  /// Packs the rows as it sends them, or unpacks them as it receives them. The first rail has the most.
  template <class Sent, class Received>
  ExchangeStep exchangeOfRows(Piece piece, bool packs, Sent sent, Received received) const {
    ExchangeStep step = exchangeStep(rowsOn(0) * piece.bytes, sent, received);
    if (piece.bytes == 0) return step;
    step.parts.rows = {layout_.ranksByRow, {}, call_.bytes, static_cast<uint32_t>(piece.bytes), packs};
    for (int rail = 0; rail < topology_.rails(); ++rail) step.parts.rows.first[rail] = topology_.firstRow(rail, 0);
    return step;
  }

  void addAllGather() {
    const auto longestIn = [&](uint64_t memory) { return memory / rowsOn(0); };
    addInPieces(call_.bytes * topology_.ranks(), levels() + 2, longestIn, [&](Piece piece) {
      Stages stages{exchangeStep(
          piece.bytes,
          [&](int member) {
            return member == railOf(self_) ? Exchange::Sent{call_.in + piece.at, piece.bytes} : Exchange::Sent{};
          },
          [&](int member) {
            return railOf(member) == self_ ? Exchange::Received{packedRowOf(member, piece), piece.bytes}
                                           : Exchange::Received{};
          })};
      // After the first piece has checked the call, members that all have a rail need nothing of each other here.
      if (piece.at > 0 && members_ == topology_.rails())
        stages = {copyOf(packedRowOf(self_, piece), call_.in + piece.at, piece.bytes)};
      rowRail(piece, stages).gather();
      ExchangeStep unpacking = exchangeOfRows(
          piece, false, [&](int) { return Exchange::Sent{piece.memory, rowsOn(self_) * piece.bytes}; },
          [&](int rail) { return Exchange::Received{call_.out + piece.at, rowsOn(rail) * piece.bytes}; });
      unpacking.parts.isShared = true;
      stages.emplace_back(unpacking);
      return stages;
    });
  }

  void addReduceScatter() {
    const uint64_t ahead = Rail::receivedAhead(topology_) * divideUp(topology_.mostMembers(), topology_.rails());
    const auto longestIn = [&](uint64_t memory) { return memory / (rowsOn(0) + ahead); };
    const int depth = Rail::reducingStages(topology_) + (topology_.mostMembers() > topology_.rails() ? 2 : 1);
    addInPieces(call_.bytes * topology_.ranks(), depth, longestIn, [&](Piece piece) {
      ExchangeStep packing = exchangeOfRows(
          piece, true, [&](int rail) { return Exchange::Sent{call_.in + piece.at, rowsOn(rail) * piece.bytes}; },
          [&](int) { return Exchange::Received{piece.memory, rowsOn(self_) * piece.bytes}; });
      packing.parts.reduces = reducesInIsland();
      Stages stages{packing};
      const bool hasOnlyRails = members_ == topology_.rails();
      rowRail(piece, stages)
          .reduce(piece.memory + rowsOn(0) * piece.bytes, hasOnlyRails ? call_.out + piece.at : nullptr);
      const auto sent = [&](int member) {
        return railOf(member) == self_ ? Exchange::Sent{packedRowOf(member, piece), piece.bytes} : Exchange::Sent{};
      };
      const auto received = [&](int member) {
        return member == railOf(self_) ? Exchange::Received{call_.out + piece.at, piece.bytes} : Exchange::Received{};
      };
      stages.push_back(hasOnlyRails ? Stage() : exchangeStep(piece.bytes, sent, received));
      return stages;
    });
  }

  /// Each byte has one way to go, so it goes there in a message of its own.
  void addDirect() const {
    add(barrierOfIsland());
    if (self_ == 0) add(Transfers{});  // For the check, which must not wait behind other messages.
    if (call_.collective != Collective::AllToAll) return addMessages(0, call_.bytes);
    // Always in pieces, since a peer may be working in place.
    const uint64_t longest = layout_.temporary.size() / topology_.ranks() / kAlignment * kAlignment;
    for (uint64_t at = 0; at == 0 || at < call_.bytes; at += longest)
      addMessages(at, std::min(call_.bytes - at, longest));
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
      add(Rows{temporary_, call_.in + at, bytes, call_.bytes, layout_.ranksByRow,
               static_cast<uint32_t>(topology_.ranks()), true});
    } else if (at == 0 && flows(self, self)) {
      add(copyOf(to(self), from(self), call_.bytes));
    }
    Transfers step;
    const bool isWithAll = (scatters && gathers) || isRoot();
    for (int peer = isWithAll ? 0 : call_.root; peer < (isWithAll ? topology_.ranks() : call_.root + 1); ++peer) {
      if (peer != self && flows(self, peer)) step.list.push_back({peer, true, const_cast<char*>(from(peer)), bytes});
      if (peer != self && flows(peer, self)) step.list.push_back({peer, false, to(peer), bytes});
    }
    add(std::move(step));
  }

  void addCallCheck(size_t first) const {
    const int islands = topology_.islands();
    const bool beginsWithSwap =
        islands <= 3 && !infoOf(call_.collective).hasRoot() && call_.collective != Collective::AllToAll;
    if (self_ != 0 || beginsWithSwap) return;
    const auto isTransfer = [](const Step& step) { return std::holds_alternative<Transfers>(step.work); };
    std::vector<Transfer>& transfers =
        std::get<Transfers>(std::find_if(steps_.begin() + first, steps_.end(), isTransfer)->work).list;
    const auto leaderAt = [&](int distance) { return topology_.members((island_ + distance) % islands).front(); };
    transfers.insert(transfers.begin(), {{leaderAt(1), true, nullptr, 0}, {leaderAt(islands - 1), false, nullptr, 0}});
  }

  const RankLayout& layout_;
  const CheckedCall& call_;
  std::vector<Step>& steps_;
  const Topology& topology_ = layout_.topology;
  const int island_ = topology_.islandOf(layout_.rank);
  const int self_ = topology_.indexOf(layout_.rank);
  const int members_ = static_cast<int>(topology_.members(island_).size());
  char* const temporary_ = layout_.temporary.data();
  bool isPipelined_ = false;
};

}  // namespace

bool schedule(const RankLayout& layout, const CheckedCall& call, std::vector<Step>& steps) {
  return Scheduler(layout, call, steps).addAll();
}

}  // namespace weft::detail
