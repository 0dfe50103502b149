#pragma once

#include <mutex>
#include <vector>

namespace weft::detail {

class FaultDomain;

/// The fault domains of this process. They set the time limit of the waits that have no handle, and all get the fault
/// of one that gives up. At exit, each fault that is not yet final is made final, which logs it.
class OpenDomains {
 public:
  /// An earlier fault of a wait without a handle goes to the older domains, and not to this one.
  void add(FaultDomain& domain);
  void remove(FaultDomain& domain);
  /// Has each domain take up what the devices have recorded. Ends the waits without a handle if all have failed.
  void review();
  /// On the service thread, which is where domains end.
  std::vector<FaultDomain*> all();

 private:
  static void finalizeFaultsAtExit();
  /// Needs `mutex_`.
  void configureBareWaits();

  std::mutex mutex_;  ///< Taken before a domain's own.
  std::vector<FaultDomain*> domains_;
};

}  // namespace weft::detail
