// Reading a send queue that the program writes itself. Both need the NIC's lock.
#pragma once

#include "objects.hpp"

namespace nic_model {

/// Admits the new entries, if the doorbell has changed. Returns whether it had.
bool answerDoorbell(Qp& qp);

/// Before a completion releases the basic blocks below `end`: hardware may read them again until then.
void checkEntriesUnchanged(const Qp& qp, uint64_t end);

}  // namespace nic_model
