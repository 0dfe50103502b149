// The sending half of a queue pair, from a posted request to its completion. All need the NIC's lock.
#pragma once

#include "fabric.hpp"
#include "objects.hpp"

namespace nic_model {

/// Takes on the request that has been written to the slot `qp.posted`.
void admitRequest(Qp& qp);

/// Each returns whether it did anything.
bool sendRequests(Qp& qp);
bool takeReplies(Link& link);
bool retireRequests(Qp& qp);

void loseRequestsTo(uint32_t node);

/// Flushes both queues. Afterwards no request touches memory through this queue pair.
void enterErrorState(Qp& qp);

}  // namespace nic_model
