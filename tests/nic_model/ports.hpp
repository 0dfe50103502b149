// The state of each port's link, and the asynchronous events that tell of its changes.
#pragma once

#include "objects.hpp"

namespace nic_model {

/// These two take the NIC's lock.
void openEvents(Context& context);
void closeEvents(Context& context);

// The rest need it.

bool isPortUp(unsigned nicIndex, unsigned port);

/// Whether a packet that was first sent at `sendTime` is still being tried again, because the port's link is down.
bool awaitsLink(unsigned nicIndex, unsigned port, int64_t sendTime, int64_t retryTime);

}  // namespace nic_model
