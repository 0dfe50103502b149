#pragma once

#include "transport/carrier.hpp"

namespace weft::detail {

/// While it lives, an exiting process gives the carrier's operations the domain's time limit to finish.
class FinishAtExit {
 public:
  FinishAtExit(Carrier& carrier, FaultDomain& domain);
  ~FinishAtExit();
  FinishAtExit(const FinishAtExit&) = delete;
  FinishAtExit& operator=(const FinishAtExit&) = delete;

 private:
  Carrier& carrier_;
};

}  // namespace weft::detail
