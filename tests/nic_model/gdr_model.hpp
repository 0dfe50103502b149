#pragma once

namespace nic_model {

struct GdrHandle {
  unsigned long value;
};

}  // namespace nic_model
