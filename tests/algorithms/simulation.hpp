#pragma once

// Plays the steps of all ranks of a team on symbolic memory. It grants a schedule as little as it may: a send ends only
// with its receive, an island's step only once all members have come, and nothing within a step has an order.

#include <memory>

#include "algorithms/hierarchical/schedule.hpp"
#include "algorithms/symbolic_memory.hpp"
#include "support/oracle.hpp"

namespace weft::test {

/// The formula of a reduction of `terms`, in their order. Two terms give the same bits either way round.
uint64_t formulaOf(std::vector<uint64_t> terms, detail::Coverage coverage);

class Simulation {
 public:
  /// What one rank brings.
  struct Player {
    SymbolicMemory memory;
    Extent input;
    Extent output;
    Extent temporary;
    int call = 0;  ///< Ranks notice when they meet one with another number.
  };

  enum class Ending { Finished, MismatchNoticed };

  explicit Simulation(Islands islands);

  Player& player(int rank) { return seats_[rank].player; }
  /// Throws a `Violation` if steps that overlap touch the same bytes, and one of them writes.
  void assign(int rank, std::vector<detail::Step>& steps);
  /// Throws a `Violation` for a deadlock, a race, a stray access, or ends of a message that do not fit.
  Ending play();

 private:
  /// An exchange is large, and there are many more of the others.
  using Phase = std::variant<detail::BarrierStep, std::unique_ptr<detail::ExchangeStep>, Transfers,
                             detail::ReductionStep, detail::Rows>;

  struct Seat {
    Player player;
    int island = 0;
    std::vector<Phase> phases;
    size_t current = 0;
    /// For the current phase, if it is of transfers: which have yet to end, and what each send or addend holds.
    std::vector<bool> isOpen;
    std::vector<Content> contents;
    size_t open = 0;

    const Phase& phase() const { return phases[current]; }
    Content read(const void* from, uint64_t bytes) const;
    void write(uint64_t to, const Content& content);
    void write(void* to, const Content& content) { write(detail::addressOf(to), content); }
  };

  void begin(int rank);
  void finish(int rank);
  void post(int rank, const Transfers& step);
  void deliver(int sender, size_t sent, int receiver, size_t received);
  void meet(const std::vector<int>& members);
  void exchange(const std::vector<int>& members);
  static void reducePairs(Seat& seat, const detail::ReductionStep& step);
  static void copyRows(Seat& seat, const detail::Rows& rows);

  Islands islands_;
  std::vector<Seat> seats_;
  std::vector<size_t> arrivals_;  ///< At each island's next step.
  std::vector<int> ready_;        ///< Ranks that are about to begin a phase.
  bool hasNoticed_ = false;
};

}  // namespace weft::test
