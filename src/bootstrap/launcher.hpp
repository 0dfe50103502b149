#pragma once

#include <functional>
#include <memory>
#include <weft/bootstrap.hpp>

#include "base/deadline.hpp"

namespace weft::detail {

/// What a launcher has told this process through its environment.
struct Launch {
  int rank;
  int size;
  /// Collective. Gives every rank the same unique id.
  std::function<UniqueId(const Deadline&)> agreeOnId;

  /// A process that runs alone is a job of one. A process that is one of several, but cannot find the others, is an
  /// error, since a sum over one rank would pass for the job's.
  static Launch fromEnvironment();
  /// What tells this job from others, at least on this host; empty if no launcher says. It may be a secret.
  static std::string nameOfJob();

  /// Collective. Returns an initialized bootstrap.
  std::shared_ptr<TcpBootstrap> makeBootstrap() const;
};

/// Collective. How many lower ranks share the caller's host.
int indexOnHost(Bootstrap& bootstrap);

}  // namespace weft::detail
