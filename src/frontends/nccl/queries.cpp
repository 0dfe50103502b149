// Questions about a communicator.

#include <algorithm>
#include <cstring>

#include "frontends/nccl/api.hpp"
#include "frontends/nccl/communicator.hpp"

namespace weft::nccl {

namespace {

constexpr const char* kAnswer = "the place for the answer";

/// No rank reaches another's memory through NCCL's device API, so each is alone in the sets that do.
constexpr RankSet kAlone{1, 0, 1};

/// Empty if the handle is bad.
RankSet allRanks(const char* function, Comm comm) {
  RankSet all{};
  guarded(function, [&] {
    const std::shared_ptr<Communicator> communicator = Communicator::findReady(comm);
    all = {communicator->size(), communicator->rank(), 1};
  });
  return all;
}

int rankIn(RankSet target, RankSet set, int rank) { return target.rank + (rank - set.rank) * set.stride; }

}  // namespace

Result ncclCommGetAsyncError(Comm comm, Result* state) {
  return guarded(__func__, [&] {
    const std::shared_ptr<Communicator> communicator = Communicator::find(comm);
    *notNull(state, kAnswer) = guarded("the communicator has failed", [&] { return communicator->state(); });
  });
}

Result ncclCommCount(Comm comm, int* ranks) {
  return guarded(__func__, [&] { *notNull(ranks, kAnswer) = Communicator::findReady(comm)->size(); });
}

Result ncclCommUserRank(Comm comm, int* rank) {
  return guarded(__func__, [&] { *notNull(rank, kAnswer) = Communicator::findReady(comm)->rank(); });
}

Result ncclCommCuDevice(Comm comm, int* device) {
  return guarded(__func__, [&] { *notNull(device, kAnswer) = Communicator::find(comm)->device().id; });
}

Result ncclCommMemStats(Comm comm, Statistic statistic, uint64_t* value) {
  return guarded(__func__, [&] {
    const std::shared_ptr<Communicator> communicator = Communicator::findReady(comm);
    const bool isSuspended = communicator->phase() == Communicator::Phase::Suspended;
    notNull(value, kAnswer);
    switch (statistic) {
      case Statistic::SuspendableBytes:
        communicator->use([&](const Team& team) { *value = team.suspendableBytes(); });
        return;
      case Statistic::IsSuspended:
        *value = isSuspended ? 1 : 0;
        return;
      case Statistic::PersistentBytes:
      case Statistic::TotalBytes:
        refuse(Result::InvalidUsage, "counting a communicator's memory is not supported by Weft");
    }
    refuseArgument(static_cast<int>(statistic), " is no statistic");
  });
}

Result ncclCommQueryProperties(Comm comm, Properties* properties) {
  return guarded(__func__, [&] {
    const std::shared_ptr<Communicator> communicator = Communicator::findReady(comm);
    const Header header = notNull(properties, kAnswer)->header;
    checkHeader(header, offsetof(Properties, loadStoreTeams), "NCCL_COMM_PROPERTIES_INITIALIZER");
    const Properties known{.header = header,
                           .rank = communicator->rank(),
                           .ranks = communicator->size(),
                           .device = communicator->device().id,
                           .nvmlDevice = -1,
                           .loadStoreTeams = communicator->size(),
                           .hash = communicator->hash()};
    std::memset(static_cast<void*>(properties), 0, header.size);  // In the fields that follow, zero means "none".
    std::memcpy(static_cast<void*>(properties), &known, std::min(header.size, sizeof known));
  });
}

RankSet ncclTeamWorld(Comm comm) { return allRanks(__func__, comm); }
RankSet ncclTeamRail(Comm comm) { return allRanks(__func__, comm); }
RankSet ncclTeamLsa(Comm /*comm*/) { return kAlone; }
RankSet ncclTeamCft(Comm /*comm*/, int /*mode*/) { return kAlone; }
RankSet ncclTeamCftMultimem(Comm /*comm*/) { return kAlone; }
int ncclTeamRankToWorld(Comm comm, RankSet set, int rank) { return rankIn(allRanks(__func__, comm), set, rank); }
int ncclTeamRankToLsa(Comm /*comm*/, RankSet set, int rank) { return rankIn(kAlone, set, rank); }

}  // namespace weft::nccl
