#pragma once

#include <string>

#include "cli/common/processes.hpp"

namespace weft::cli {

/// NVIDIA's Multi-Process Service, in a private folder, for the processes that this one starts from now on. It lets
/// their kernels run side by side on one GPU, and changes no setting of that GPU.
class PrivateMps {
 public:
  static bool available();
  /// Runs a job's processes as clients of such a service.
  static int run(Job job);
  /// For those processes: Ctrl-C must not kill one before it has been detached.
  static void leaveInterruptsToLauncher();

  ~PrivateMps();
  PrivateMps(const PrivateMps&) = delete;
  PrivateMps& operator=(const PrivateMps&) = delete;

 private:
  PrivateMps();

  /// Must come before a client is killed: one that dies in mid-kernel leaves the service in an undefined state.
  static void detachClients();

  std::string folder_;
};

}  // namespace weft::cli
