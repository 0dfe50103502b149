#pragma once

// The choice of NIC in words, for `weft doctor`.

#include "transport/ib/nic_choice.hpp"
#include "transport/rdma.hpp"

namespace weft::detail::ib {

/// Whether the NIC can register memory of that GPU.
bool reachesGpu(const Port& port, Device gpu);

std::vector<NicReport> explainNicChoice(const NicUser& user, const std::function<bool(const Port&)>& reachesItsMemory);

}  // namespace weft::detail::ib
