// Writing completions. All need the NIC's lock.
#pragma once

#include "fabric.hpp"
#include "objects.hpp"

namespace nic_model {

void completeSend(Qp& qp, uint64_t sequence, ibv_wc_status status);

/// Spends a receive on a write with immediate.
void completeReceive(Qp& qp, const Packet& packet);
void flushReceives(Qp& qp);

/// Drops a queue pair's completions that have not been polled, as destroying it does.
void purgeCompletions(Cq& cq, const Qp& qp);

}  // namespace nic_model
