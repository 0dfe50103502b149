#pragma once

#include <string>
#include <weft/bootstrap.hpp>

#include "base/deadline.hpp"

namespace weft::detail {

/// This process as a client of its launcher's PMIx server. The program's MPI may be one too, through the same library.
class Pmix {
 public:
  /// Why the library cannot be used; empty if it can.
  static const std::string& problem();
  /// Connects at the first call, and stays connected until the process exits.
  static Pmix& client();

  int rank() const { return rank_; }
  int size() const { return size_; }
  bool spansHosts() const { return ranksOnHost_ != size_; }

  /// Collective. Returns rank 0's `id`.
  UniqueId broadcast(UniqueId id, const Deadline& deadline);

 private:
  Pmix();

  void awaitNeighbours(const Deadline& deadline) const;

  std::string job_;
  int rank_ = 0;
  int size_ = 0;
  int indexOnHost_ = 0;
  int ranksOnHost_ = 0;
  /// A key can be given a value only once, so each broadcast has its own.
  int broadcasts_ = 0;
};

}  // namespace weft::detail
