#pragma once

// A process that has met a fault in one team often leaves or holds up its other teams next. Their ranks should then
// name the process that failed first, so each process tells its peers of its faults, and remembers theirs for a while.

#include "base/rank_names.hpp"
#include "net/event_loop.hpp"

namespace weft::detail {

/// `process` is a `ProcessIdentity::key`. A fault without a root cause says that it has gone on, in a new team.
void noteRecentFault(uint64_t process, const Fault& fault);

/// The same for this process, here and in all its peers. It does not wait.
void spreadRecentFault(EventLoop& loop, const Fault& fault);
/// How that reaches the peers; empty while there are none. Only on the service thread.
std::function<void(const Fault&)>& recentFaultSender();

/// `RankNames::attribute`. If `subject` has recently failed because of another process, that fault comes first. It may
/// have been `waited` earlier still.
Fault attributeFault(const RankNames& names, const Fault& fault, int subject, Duration waited = {});

}  // namespace weft::detail
