#pragma once

#include <memory>
#include <string>
#include <weft/bootstrap.hpp>

namespace weft::detail {

/// What a launcher has told this process through its environment.
struct Launch {
  int rank;
  int size;
  /// The same for all ranks of the job, and known to nobody else.
  std::string job;

  /// A process that runs alone is a job of one. One of several that Weft cannot join up is an error, since a sum over
  /// one rank would pass for the job's.
  static Launch fromEnvironment();

  /// Collective.
  std::shared_ptr<Bootstrap> meet() const;
};

}  // namespace weft::detail
