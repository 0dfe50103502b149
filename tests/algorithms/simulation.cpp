#include "algorithms/simulation.hpp"

namespace weft::test {

namespace {

using detail::BarrierStep;
using detail::Exchange;
using detail::ExchangeStep;
using detail::ReductionStep;
using detail::Rows;

Extent extentOf(const void* pointer, uint64_t bytes) { return {reinterpret_cast<uintptr_t>(pointer), bytes}; }

uint64_t lengthOf(const Content& content) {
  uint64_t bytes = 0;
  for (const Run& run : content) bytes += run.bytes;
  return bytes;
}

/// Reduces contents of one length, byte for byte.
Content reductionOf(const std::vector<Content>& terms, detail::Coverage coverage) {
  constexpr uint64_t kWidestElement = 8;
  Content result;
  for (const Content& term : terms)
    require(term.size() == terms[0].size(), "it reduces bytes that have seen different ranks");
  for (size_t index = 0; index < terms[0].size(); ++index) {
    const Run& first = terms[0][index];
    require((first.offset | first.bytes) % kWidestElement == 0, "it cuts an element in two");
    std::vector<uint64_t> formulas;
    for (const Content& term : terms) {
      require(term[index].offset == first.offset && term[index].bytes == first.bytes, "it reduces different elements");
      formulas.push_back(term[index].formula);
    }
    append(result, {formulaOf(std::move(formulas), coverage), first.offset, first.bytes});
  }
  return result;
}

void checkForRaces(const Transfers& step) {
  uint64_t sentBytes = 0;
  for (const Transfer& one : step.list) {
    sentBytes += one.sends ? one.bytes : 0;
    if (one.sends) continue;
    const Extent written = extentOf(one.data, one.bytes);
    for (const Transfer& other : step.list) {
      const bool mayShare = &other == &one || (other.sends && step.sendsFirst);
      require(mayShare || !written.overlaps(extentOf(other.data, other.bytes)), "two transfers race");
      require(other.addend == nullptr || (&other == &one && one.addend == one.data) ||
                  !written.overlaps(extentOf(other.addend, other.bytes)),
              "a receive overwrites an addend");
    }
  }
  require(!step.sendsFirst || sentBytes <= detail::kMaxWholeBytes, "it sends more first than a pipe holds");
}

/// Where a part lies. Rows that are scattered and follow each other count as one.
std::vector<Extent> extentsOf(const Exchange& parts, size_t member, bool isSent) {
  const Extent whole = isSent ? extentOf(parts.sent[member].from, parts.sent[member].bytes)
                              : extentOf(parts.received[member].to, parts.received[member].bytes);
  const Exchange::ScatteredRows& rows = parts.rows;
  if (rows.ranks == nullptr || rows.areSent != isSent) return {whole};
  require(whole.bytes % rows.bytes == 0, "a part is not whole rows");
  if (rows.stride == 0)
    return {{whole.begin + uint64_t{rows.first[member]} * rows.bytes, whole.bytes}};  // See `thinksInRows`.
  std::vector<Extent> extents;
  extents.reserve(whole.bytes / rows.bytes);
  for (uint64_t row = 0; row < whole.bytes / rows.bytes; ++row) {
    extents.push_back({whole.begin + rows.ranks[rows.first[member] + row] * rows.stride, rows.bytes});
  }
  return extents;
}

struct Accesses {
  std::vector<Extent> read;
  std::vector<Extent> written;

  explicit Accesses(const detail::Step::Work& work) {
    if (const auto* step = std::get_if<ExchangeStep>(&work)) {
      for (size_t member = 0; member < detail::kMaxRanks; ++member) {
        std::ranges::copy(extentsOf(step->parts, member, true), std::back_inserter(read));
        std::ranges::copy(extentsOf(step->parts, member, false), std::back_inserter(written));
      }
    } else if (const auto* transfers = std::get_if<Transfers>(&work)) {
      for (const Transfer& each : transfers->list) {
        (each.sends ? read : written).push_back(extentOf(each.data, each.bytes));
        if (each.addend != nullptr) read.push_back(extentOf(each.addend, each.bytes));
      }
    } else if (const auto* rows = std::get_if<Rows>(&work); rows != nullptr && rows->count == 1) {
      read.push_back(extentOf(rows->from, rows->bytes));
      written.push_back(extentOf(rows->to, rows->bytes));
    } else {
      require(std::holds_alternative<ReductionStep>(work), "a step overlaps that cannot");
      const auto& [pairs, bytes] = std::get<ReductionStep>(work);
      for (const ReductionStep::Pair& pair : pairs) {
        read.insert(read.end(), {extentOf(pair.first, bytes), extentOf(pair.second, bytes)});
        written.push_back(extentOf(pair.to, bytes));
      }
    }
    for (auto* extents : {&read, &written}) std::erase_if(*extents, [](Extent each) { return each.bytes == 0; });
  }

  bool changesWhatIsTouchedBy(const Accesses& other) const {
    return std::ranges::any_of(written, [&](Extent one) {
      const auto overlaps = [&](Extent each) { return one.overlaps(each); };
      return std::ranges::any_of(other.read, overlaps) || std::ranges::any_of(other.written, overlaps);
    });
  }
};

void checkForRaces(const std::vector<detail::Step>& steps) {
  require(steps.empty() || !(steps.front().overlap.startsEarly || steps.back().overlap.startsEarly),
          "a call overlaps another");
  for (size_t later = 1; later < steps.size(); ++later) {
    require(steps[later].overlap.startsEarly || !steps[later - 1].overlap.letsNextStart, "a step overlaps nothing");
    for (size_t earlier = later; steps[earlier].overlap.startsEarly; --earlier) {
      const Accesses one(steps[earlier - 1].work);
      const Accesses other(steps[later].work);
      require(!one.changesWhatIsTouchedBy(other) && !other.changesWhatIsTouchedBy(one), "two steps race");
    }
  }
}

void checkForRaces(const Exchange& parts, size_t self, size_t members) {
  if (parts.rows.ranks != nullptr) return;  // One end is the temporary buffer, and the other the caller's.
  for (size_t peer = 0; peer < members; ++peer) {
    const Extent written = extentOf(parts.received[peer].to, parts.received[peer].bytes);
    const bool isInPlace = written == extentOf(parts.sent[peer].from, parts.sent[peer].bytes);
    const bool isActive =
        parts.collector == Exchange::kEveryone ? peer == self : parts.collector == static_cast<int>(self);
    if (parts.reduces ? !isActive : peer == self && isInPlace) continue;  // Nothing changes.
    for (size_t other = 0; other < members && written.bytes > 0; ++other) {
      if (parts.reduces && isInPlace && parts.sent[other].from == parts.sent[peer].from) continue;  // An all-reduce.
      require(
          (other == peer && isInPlace) || !written.overlaps(extentOf(parts.sent[other].from, parts.sent[other].bytes)),
          "an exchange overwrites what it sends");
      require(other == peer || parts.reduces ||
                  !written.overlaps(extentOf(parts.received[other].to, parts.received[other].bytes)),
              "an exchange writes one place twice");
    }
  }
}

}  // namespace

uint64_t formulaOf(std::vector<uint64_t> terms, detail::Coverage coverage) {
  if (terms.size() == 1) return terms[0];
  if (coverage.ranksOfFirst > 0) {  // Each term goes with its weight.
    terms[0] += coverage.ranksOfFirst;
    terms[1] += coverage.ranks - coverage.ranksOfFirst;
  }
  if (terms.size() == 2 && terms[0] > terms[1]) std::swap(terms[0], terms[1]);
  uint64_t hash = 0x243f6a8885a308d3U * coverage.ranks;
  for (const uint64_t term : terms) {
    hash = (hash ^ term) * 0x9e3779b97f4a7c15;
    hash = (hash ^ hash >> 29U) * 0xbf58476d1ce4e5b9;
    hash ^= hash >> 32U;
  }
  return hash;
}

Content Simulation::Seat::read(const void* from, uint64_t bytes) const {
  return player.memory.read(extentOf(from, bytes));
}

void Simulation::Seat::write(uint64_t to, const Content& content) {
  const Extent extent{to, lengthOf(content)};
  require(extent.bytes == 0 || player.output.holds(extent) || player.temporary.holds(extent),
          "it writes outside the output and the temporary buffer");
  player.memory.write(extent.begin, content);
}

Simulation::Simulation(Islands islands) : islands_(std::move(islands)), arrivals_(islands_.size()) {
  for (const std::vector<int>& members : islands_) seats_.resize(seats_.size() + members.size());
  for (size_t island = 0; island < islands_.size(); ++island) {
    for (const int rank : islands_[island]) seats_[rank].island = static_cast<int>(island);
  }
}

void Simulation::assign(int rank, std::vector<detail::Step>& steps) {
  std::vector<Phase>& phases = seats_[rank].phases;
  phases.reserve(steps.size());
  checkForRaces(steps);
  for (detail::Step& step : steps) {
    const auto add = [&]<class Work>(Work& work) {
      if constexpr (std::is_same_v<Work, ExchangeStep>) {
        phases.emplace_back(std::make_unique<ExchangeStep>(work));
      } else {
        phases.emplace_back(std::move(work));
      }
    };
    std::visit(add, step.work);
  }
}

Simulation::Ending Simulation::play() {
  for (int rank = 0; rank < std::ssize(seats_); ++rank) ready_.push_back(rank);
  while (!ready_.empty() && !hasNoticed_) {
    const int rank = ready_.back();
    ready_.pop_back();
    const size_t phase = seats_[rank].current;
    try {
      if (phase < seats_[rank].phases.size()) begin(rank);
    } catch (const Violation& violation) {
      throw Violation("at step " + std::to_string(phase) + " of rank " + std::to_string(rank) + ", " +
                      violation.what());
    }
  }
  if (hasNoticed_) return Ending::MismatchNoticed;
  for (size_t rank = 0; rank < seats_.size(); ++rank) {
    if (seats_[rank].current == seats_[rank].phases.size()) continue;
    throw Violation("rank " + std::to_string(rank) + " waits forever at step " + std::to_string(seats_[rank].current));
  }
  return Ending::Finished;
}

void Simulation::begin(int rank) {
  Seat& seat = seats_[rank];
  if (const auto* transfers = std::get_if<Transfers>(&seat.phase())) return post(rank, *transfers);
  if (const auto* rows = std::get_if<Rows>(&seat.phase())) return copyRows(seat, *rows), finish(rank);
  if (const auto* pairs = std::get_if<ReductionStep>(&seat.phase())) return reducePairs(seat, *pairs), finish(rank);
  if (++arrivals_[seat.island] < islands_[seat.island].size()) return;
  arrivals_[seat.island] = 0;
  meet(islands_[seat.island]);
}

void Simulation::finish(int rank) {
  ++seats_[rank].current;
  ready_.push_back(rank);
}

void Simulation::post(int rank, const Transfers& step) {
  Seat& seat = seats_[rank];
  if (step.list.empty()) return finish(rank);
  checkForRaces(step);
  seat.open = step.list.size();
  seat.isOpen.assign(seat.open, true);
  seat.contents.clear();
  for (const Transfer& own : step.list) {
    require(own.peer >= 0 && own.peer < std::ssize(seats_) && own.peer != rank, "a transfer has no peer");
    const char* from = own.sends ? own.data : own.addend;
    seat.contents.push_back(from != nullptr || own.sends ? seat.read(from, own.bytes) : Content{});
  }
  for (size_t index = 0; index < step.list.size(); ++index) {
    const Transfer& own = step.list[index];
    const Seat& peer = seats_[own.peer];
    for (size_t other = 0; peer.open > 0 && other < peer.isOpen.size(); ++other) {
      const Transfer& theirs = std::get<Transfers>(peer.phase()).list[other];
      if (theirs.peer != rank || theirs.sends == own.sends || !peer.isOpen[other]) continue;
      own.sends ? deliver(rank, index, own.peer, other) : deliver(own.peer, other, rank, index);
      break;
    }
  }
}

void Simulation::deliver(int sender, size_t sent, int receiver, size_t received) {
  Seat& target = seats_[receiver];
  hasNoticed_ = hasNoticed_ || seats_[sender].player.call != target.player.call;
  if (hasNoticed_) return;
  const auto& step = std::get<Transfers>(target.phase());
  const Transfer& transfer = step.list[received];
  const Content& content = seats_[sender].contents[sent];
  require(lengthOf(content) == transfer.bytes, "the ends of a message differ in length");
  target.write(transfer.data, transfer.addend != nullptr
                                  ? reductionOf({target.contents[received], content}, transfer.coverage)
                                  : content);
  for (const auto& [rank, index] : {std::pair{sender, sent}, {receiver, received}}) {
    seats_[rank].isOpen[index] = false;
    if (--seats_[rank].open == 0) finish(rank);
  }
}

void Simulation::meet(const std::vector<int>& members) {
  const Seat& first = seats_[members[0]];
  for (const int rank : members) hasNoticed_ = hasNoticed_ || seats_[rank].player.call != first.player.call;
  if (hasNoticed_) return;
  for (const int rank : members)
    require(seats_[rank].phase().index() == first.phase().index(), "an island's steps differ");
  if (!std::holds_alternative<BarrierStep>(first.phase())) exchange(members);
  for (const int rank : members) finish(rank);
}

void Simulation::exchange(const std::vector<int>& members) {
  const auto stepOf = [&](size_t index) -> const ExchangeStep& {
    return *std::get<std::unique_ptr<ExchangeStep>>(seats_[members[index]].phase());
  };
  const auto agreed = [](const ExchangeStep& step) {
    return std::tie(step.parts.longest, step.parts.sender, step.parts.isShared, step.parts.reduces,
                    step.parts.collector, step.coverage.ranks);
  };
  std::vector<std::vector<Content>> arriving(members.size(), std::vector<Content>(members.size()));
  for (size_t from = 0; from < members.size(); ++from) {
    const Exchange& parts = stepOf(from).parts;
    require(agreed(stepOf(from)) == agreed(stepOf(0)), "an island disagrees on an exchange");
    checkForRaces(parts, from, members.size());
    for (size_t to = 0; to < members.size(); ++to) {
      const Extent sent = extentOf(parts.sent[to].from, parts.sent[to].bytes);
      require(sent.bytes == stepOf(to).parts.received[parts.reduces ? to : from].bytes,
              "the ends of a part differ in length");
      require(!parts.isShared || sent == extentOf(parts.sent[0].from, parts.sent[0].bytes), "shared parts differ");
      if (sent.bytes == 0) continue;
      require(sent.bytes <= parts.longest, "a part is longer than the longest");
      require(parts.sender == Exchange::kEveryone || parts.sender == static_cast<int>(from),
              "there is a second sender");
      require(islands_.size() > 1 || parts.collector != Exchange::kEveryone ||
                  sent.begin == player(members[from]).input.begin + stepOf(to).parts.directOffset,
              "a part is not where a peer would read it in a registered buffer");
      for (const Extent extent : extentsOf(parts, to, true)) {
        for (const Run& run : player(members[from]).memory.read(extent)) append(arriving[to][from], run);
      }
    }
  }
  for (size_t to = 0; to < members.size(); ++to) {
    const ExchangeStep& step = stepOf(to);
    Seat& seat = seats_[members[to]];
    const size_t keeper = step.parts.collector == Exchange::kEveryone ? to : step.parts.collector;
    const Exchange::Received& kept = stepOf(keeper).parts.received[to];
    require(!step.parts.reduces || kept.bytes == step.parts.received[to].bytes,
            "a result and its place differ in length");
    if (step.parts.reduces) seats_[members[keeper]].write(kept.to, reductionOf(arriving[to], step.coverage));
    for (size_t from = 0; from < members.size() && !step.parts.reduces; ++from) {
      SymbolicMemory packed;
      packed.write(0, arriving[to][from]);
      uint64_t at = 0;
      for (const Extent extent : extentsOf(step.parts, from, false)) {
        seat.write(extent.begin, packed.read({std::exchange(at, at + extent.bytes), extent.bytes}));
      }
    }
  }
}

void Simulation::reducePairs(Seat& seat, const ReductionStep& step) {
  require(step.pairs.size() <= detail::PairReductions::kMaxPairs, "a kernel has too many pairs");
  for (const auto& [to, first, second, coverage] : step.pairs) {
    seat.write(to, reductionOf({seat.read(first, step.bytes), seat.read(second, step.bytes)}, coverage));
  }
}

void Simulation::copyRows(Seat& seat, const Rows& rows) {
  const Extent packed = extentOf(rows.packs ? rows.to : rows.from, rows.count * rows.bytes);
  for (uint32_t row = 0; row < rows.count; ++row) {
    const uint64_t apart = rows.places != nullptr ? rows.places[row] * rows.stride : 0;
    require(!packed.overlaps(extentOf((rows.packs ? rows.from : rows.to) + apart, rows.bytes)),
            "a copy overlaps itself");
    seat.write(rows.to + (rows.packs ? row * rows.bytes : apart),
               seat.read(rows.from + (rows.packs ? apart : row * rows.bytes), rows.bytes));
  }
}

}  // namespace weft::test
