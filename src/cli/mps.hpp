#pragma once

#include <string>

namespace weft::cli {

/// NVIDIA's Multi-Process Service, in a private folder, for the processes that this one starts from now on. It lets
/// their kernels run side by side on one GPU, and changes no setting of that GPU.
class PrivateMps {
 public:
  static bool available();

  PrivateMps();
  ~PrivateMps();
  PrivateMps(const PrivateMps&) = delete;
  PrivateMps& operator=(const PrivateMps&) = delete;

  /// Must come before a client is killed: one that dies in mid-kernel leaves the service in an undefined state.
  static void detachClients();

 private:
  std::string folder_;
};

}  // namespace weft::cli
