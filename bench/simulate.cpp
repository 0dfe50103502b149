// Predicts times on separate GPUs, by playing the library's own schedules with the costs of a `LinkModel`. It prints
// lines of "NAME VALUE".

#include <cmath>
#include <deque>
#include <iostream>

#include "algorithms/all_reduce/packet_steps.hpp"
#include "link_model.hpp"

namespace weft::bench {
namespace {

using detail::Step;

constexpr int kGpusInHost = 8;

/// Gives each rank a clock. Steps that overlap begin together, and each runs from when its peers have begun theirs.
class Simulation {
 public:
  Simulation(const LinkModel& model, int hosts, Collective collective, uint64_t bytes)
      : model_(model), topology_(labelsFor(hosts)), ranks_(topology_.ranks()) {
    const uint64_t each = collective == Collective::AllReduce ? bytes : bytes / ranks_.size() / 16 * 16;
    // A schedule touches no memory, so any addresses do.
    const auto address = [](uint64_t index) { return std::bit_cast<char*>(index << 40U); };
    for (int rank = 0; rank < topology_.ranks(); ++rank) {
      detail::schedule(
          {topology_, rank, {address(1), temporaryBytesFor(topology_)}, topology_.ranksByRow().data(), true},
          {collective, address(2), address(3), each}, ranks_[rank].steps);
      announce(rank);
    }
  }

  /// The time of the last rank.
  double run() {
    for (bool hasMoved = true; hasMoved;) {
      hasMoved = false;
      for (int rank = 0; rank < topology_.ranks(); ++rank) hasMoved = advance(rank) || hasMoved;
    }
    if (std::ranges::any_of(ranks_, [](const Rank& rank) { return !rank.round().empty(); }))
      throw std::logic_error("the schedule deadlocks");
    return std::ranges::max_element(ranks_, {}, &Rank::now)->now;
  }

 private:
  struct Rank {
    std::vector<Step> steps;
    size_t next = 0;
    double now = 0;

    std::span<const Step> round() const {
      size_t end = std::min(next + 1, steps.size());
      while (end < steps.size() && steps[end].overlap.startsEarly) ++end;
      return std::span(steps).subspan(next, end - next);
    }
  };

  /// From a rank to a peer, for its sends, its receives, or its steps in the island.
  enum class Kind { Send, Receive, Island };
  using Edge = std::tuple<int, int, Kind>;

  static std::vector<int> labelsFor(int hosts) {
    std::vector<int> labels;
    for (int host = 0; host < hosts; ++host) labels.insert(labels.end(), kGpusInHost, host);
    return labels;
  }

  template <class Visit>
  void forEachPeer(int rank, const Step& step, Visit visit) const {
    if (const auto* transfers = std::get_if<Transfers>(&step.work)) {
      for (const Transfer& each : transfers->list) {
        visit(each.peer, each.sends ? Kind::Send : Kind::Receive, each.sends ? Kind::Receive : Kind::Send);
      }
    } else if (std::holds_alternative<detail::ExchangeStep>(step.work) ||
               std::holds_alternative<detail::BarrierStep>(step.work)) {
      for (const int peer : topology_.members(topology_.islandOf(rank))) visit(peer, Kind::Island, Kind::Island);
    }
  }

  void announce(int rank) {
    for (const Step& step : ranks_[rank].round()) {
      forEachPeer(rank, step,
                  [&](int peer, Kind own, Kind) { starts_[{rank, peer, own}].push_back(ranks_[rank].now); });
    }
  }

  double durationOf(int rank, const Step::Work& work) const {
    if (const auto* step = std::get_if<detail::ExchangeStep>(&work))
      return model_.exchange(step->parts, topology_.indexOf(rank), kGpusInHost);
    if (const auto* step = std::get_if<Transfers>(&work)) return model_.transfers(*step);
    if (const auto* step = std::get_if<detail::ReductionStep>(&work))
      return model_.launch + model_.copy(2 * step->pairs.size() * step->bytes, 8);
    if (const auto* rows = std::get_if<detail::Rows>(&work))
      return model_.launch + model_.copy(rows->count * rows->bytes, 8);
    return model_.launch + model_.crossing;
  }

  /// Ends the rank's round, if all its peers have begun theirs.
  bool advance(int rank) {
    Rank& self = ranks_[rank];
    const std::span<const Step> round = self.round();
    std::map<Edge, size_t> needed;
    for (const Step& step : round)
      forEachPeer(rank, step, [&](int peer, Kind, Kind theirs) { ++needed[{peer, rank, theirs}]; });
    if (round.empty() ||
        std::ranges::any_of(needed, [&](const auto& each) { return starts_[each.first].size() < each.second; }))
      return false;

    double end = self.now;
    double islandFree = self.now;
    for (const Step& step : round) {
      const bool isExchange = std::holds_alternative<detail::ExchangeStep>(step.work);
      double start = isExchange ? islandFree : self.now;
      forEachPeer(rank, step, [&](int peer, Kind, Kind theirs) {
        std::deque<double>& starts = starts_[{peer, rank, theirs}];
        start = std::max(start, starts.front());
        starts.pop_front();
      });
      const double over = start + durationOf(rank, step.work);
      if (isExchange) islandFree = over;
      end = std::max(end, over);
    }
    self.now = end;
    self.next += round.size();
    announce(rank);
    return true;
  }

  const LinkModel& model_;
  const detail::Topology topology_;
  std::vector<Rank> ranks_;
  std::map<Edge, std::deque<double>> starts_;
};

void predictAcrossHosts(const LinkModel& model) {
  constexpr uint64_t kBytes = 1'000'000'000;
  for (const Collective collective : {Collective::AllReduce, Collective::AllGather, Collective::ReduceScatter}) {
    for (const int hosts : {2, 3, 12, 16, 128}) {
      const double bytes = (collective == Collective::AllReduce ? 2.0 : 1.0) * kBytes / kGpusInHost;
      const double least = std::max(bytes * (kGpusInHost - 1) / model.nvLink, bytes * (hosts - 1) / hosts / model.nic);
      const double time = Simulation(model, hosts, collective, kBytes).run();
      const std::string name = infoOf(collective).name + ",hosts=" + std::to_string(hosts);
      std::cout << name << ",us " << time << "\n" << name << ",over_least " << time / least << "\n";
    }
  }
}

/// The largest messages for which each packet algorithm is the fastest within the cap on link traffic, in KiB.
void predictLimits(const LinkModel& model) {
  constexpr double kCap = (2 << 20) - (16 << 10);  // The headers count too.
  for (const int ranks : {2, 4, 8, 16}) {
    std::array<uint64_t, 2> best{};
    for (uint64_t kib = 4; kib <= 2048; kib += 4) {
      const auto bytes = static_cast<double>(kib << 10U);
      const double oneShot = 2 * (ranks - 1) * bytes <= kCap ? model.oneShot(ranks, bytes) : INFINITY;
      const double twoShot = 4 * (ranks - 1) * bytes / ranks <= kCap ? model.twoShot(ranks, bytes) : INFINITY;
      if (std::min(oneShot, twoShot) < model.bulk(ranks, bytes)) best.at(oneShot <= twoShot ? 0 : 1) = kib;
    }
    const detail::PacketLimits limits = detail::PacketLimits::of({.ranks = ranks, .onGpu = true, .maxBlocks = 32});
    std::cout << "one_shot,ranks=" << ranks << ",best_kib " << best[0] << "\n"
              << "one_shot,ranks=" << ranks << ",default_kib " << (limits.oneShot >> 10U) << "\n"
              << "two_shot,ranks=" << ranks << ",best_kib " << best[1] << "\n"
              << "two_shot,ranks=" << ranks << ",default_kib " << (limits.twoShot >> 10U) << "\n";
  }
}

}  // namespace
}  // namespace weft::bench

int main(int count, char** /*arguments*/) try {
  if (count > 1) throw std::invalid_argument("it takes no arguments; the costs are in bench/link_model.hpp");
  const weft::bench::LinkModel model;
  weft::bench::predictAcrossHosts(model);
  weft::bench::predictLimits(model);
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
