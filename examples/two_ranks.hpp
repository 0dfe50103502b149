// Runs an example as two processes, so that it needs no launcher.

#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <weft/core.hpp>

/// Calls `body(communicator, rank)` in this process and in a child, and returns the status for `main`.
template <class Body>
int runTwoRanks(Body body) {
  weft::UniqueId id;  // Any 128 bytes let ranks meet on their host.
  if (getentropy(id.data(), id.size()) != 0) return 1;
  const pid_t child = fork();  // Before CUDA starts, which does not survive a fork.
  if (child < 0) return 1;
  const int rank = child == 0 ? 1 : 0;

  int status = 0;
  try {
    auto bootstrap = std::make_shared<weft::TcpBootstrap>(rank, 2);
    bootstrap->initialize(id);
    weft::Communicator communicator(bootstrap);
    body(communicator, rank);
  } catch (const weft::BaseError& error) {
    std::fprintf(stderr, "%s\n", error.what());
    status = 1;
  }
  int childStatus = 0;
  if (rank == 0) waitpid(child, &childStatus, 0);
  return status != 0 || childStatus != 0 ? 1 : 0;
}
