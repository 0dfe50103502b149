// Communicators that are made from another.

#include <numeric>

#include "bootstrap/join.hpp"
#include "frontends/nccl/api.hpp"
#include "frontends/nccl/gpu.hpp"
#include "frontends/nccl/group.hpp"

namespace weft::nccl {

namespace {

using Parent = std::shared_ptr<Communicator>;

bool isRevoked(const Parent& parent) { return parent->phase() == Communicator::Phase::Revoked; }

Parent findParent(Comm comm, Comm* made, bool mayBeSuspended = false) {
  *notNull(made, "the place for the communicator") = nullptr;
  Parent parent = Communicator::findReady(comm);
  if (mayBeSuspended && parent->phase() == Communicator::Phase::Suspended) return parent;
  if (!isRevoked(parent)) parent->requireRunning();
  return parent;
}

std::vector<int> ranksOf(const Parent& parent) {
  std::vector<int> ranks(parent->size());
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

/// `make(team, options)` gives the child's team. `made` is null for a rank that gets none. `newcomersId`
/// is that of a grow.
template <class Make>
Result derive(const Parent& parent, Comm* made, const Config* config, Make make, bool revokesFirst = false,
              const std::optional<UniqueId>& newcomersId = {}) {
  Choices choices = config != nullptr ? Choices::from(config) : parent->choices();
  if (config == nullptr) choices.name.clear();
  const auto child = made != nullptr ? Communicator::open(parent->device(), choices) : nullptr;
  const auto run = [=] {
    if (revokesFirst) parent->revoke();
    bool hasBegun = false;
    try {
      parent->use([&](Team& team) {
        hasBegun = true;
        Team derived = make(team, (child ? child : parent)->teamOptions());
        if (child) child->adopt(std::move(derived));
      });
    } catch (...) {
      if (newcomersId && !hasBegun) {
        const std::string reason = "rank " + std::to_string(parent->rank()) + " closed the communicator";
        detail::cancelRendezvous(*newcomersId, {ErrorCode::Aborted, reason});
      }
      throw;
    }
  };
  return submitSetUp({parent, run, child ? handOut(child, made) : nullptr, child});
}

Result joinGrown(Comm* made, int ranks, const Id& id, int rank, const Config* config) {
  *notNull(made, "the place for the communicator") = nullptr;
  if (rank < 1 || rank >= ranks)
    refuseArgument("rank ", rank, " is out of range for a newcomer among ", ranks, " ranks");
  const std::shared_ptr<Communicator> communicator = Communicator::open(currentDevice(), Choices::from(config));
  const auto join = [=] {
    communicator->adopt(Team::join(id.bytes, rank, ranks, communicator->teamOptions()));
    communicator->requireOpen();
  };
  return submitSetUp({communicator, join, handOut(communicator, made)});
}

}  // namespace

Result ncclCommSplit(Comm comm, int color, int key, Comm* made, const Config* config) {
  return groupable(__func__, [&] {
    const Parent parent = findParent(comm, made);
    if (color < kNoColor) refuseArgument("the color ", color, " is negative, and not NCCL_SPLIT_NOCOLOR");
    return derive(parent, color != kNoColor ? made : nullptr, config, [=](Team& team, const TeamOptions& options) {
      return isRevoked(parent) ? team.splitAmong(ranksOf(parent), color, key, options)
                               : team.split(color, key, options);
    });
  });
}

Result ncclCommShrink(Comm comm, const int* excluded, int excludedCount, Comm* made, const Config* config, int flags) {
  return groupable(__func__, [&] {
    const Parent parent = findParent(comm, made, true);  // After a death it cannot be resumed.
    if ((flags & ~kShrinkAbort) != 0) refuseArgument(flags, " is no flag of ncclCommShrink");
    if (excludedCount < 1) refuseArgument("the list of ranks to exclude cannot have ", excludedCount, " entries");
    std::vector<int> staying = ranksOf(parent);
    for (const int rank : std::span(notNull(excluded, "the list of ranks to exclude"), excludedCount)) {
      if (rank < 0 || rank >= parent->size())
        refuseArgument("rank ", rank, " is out of range for ", parent->size(), " ranks");
      if (rank == parent->rank()) refuseArgument("rank ", rank, " is excluded, and so must not make this call");
      staying[rank] = -1;
    }
    std::erase(staying, -1);
    const auto make = [=](Team& team, const TeamOptions& options) { return team.splitAmong(staying, 0, 0, options); };
    return derive(parent, made, config, make, flags == kShrinkAbort);
  });
}

Result ncclCommGetUniqueId(Comm comm, Id* id) {
  return guarded(__func__, [&] {
    Communicator::findReady(comm)->requireRunning();
    notNull(id, "the place for the id");
    id->bytes = detail::createSharedId();
  });
}

Result ncclCommGrow(Comm comm, int ranks, const Id* id, int rank, Comm* made, const Config* config) {
  return groupable(__func__, [&] {
    if (comm == nullptr) return joinGrown(made, ranks, *notNull(id, "a newcomer's id"), rank, config);
    const Parent parent = findParent(comm, made);
    parent->requireRunning();
    if (rank != -1) refuseArgument("a rank of the communicator keeps its number, and so gives -1, not ", rank);
    if (ranks <= parent->size()) refuseArgument("a communicator of ", parent->size(), " ranks cannot grow to ", ranks);
    const auto given = id != nullptr ? std::optional(id->bytes) : std::nullopt;
    const auto make = [=](Team& team, const TeamOptions& options) { return team.grow(ranks, given, options); };
    return derive(parent, made, config, make, false, given);
  });
}

Result ncclCommRevoke(Comm comm, int flags) {
  if (comm == nullptr) return Result::Success;
  return groupable(__func__, [&] {
    const Parent communicator = Communicator::find(comm);
    if (flags != 0) refuseArgument(flags, " is no flag of ncclCommRevoke");
    if (communicator->phase() == Communicator::Phase::Starting) refuseArgument("the communicator has not started");
    if (isRevoked(communicator)) refuseArgument("the communicator has been revoked already");
    if (communicator->phase() == Communicator::Phase::Finalized) refuseArgument("the communicator has been finalized");
    return submitEnding({communicator, [communicator] { communicator->revoke(); }});
  });
}

}  // namespace weft::nccl
