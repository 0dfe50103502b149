// The start and the end of communicators.

#include "bootstrap/unique_id.hpp"
#include "frontends/nccl/api.hpp"
#include "frontends/nccl/gpu.hpp"
#include "frontends/nccl/group.hpp"

namespace weft::nccl {

namespace {

using Phase = Communicator::Phase;
using Closing = Communicator::Closing;

/// An id's maker listens until a job has met there. One id is enough for Weft, so a job of one rank uses up another.
void useUp(const Id& id) {
  try {
    TcpBootstrap(0, 1).initialize(id.bytes);
  } catch (const BaseError&) {  // NOLINT(bugprone-empty-catch): then nobody listens any more
  }
}

Result initialize(Comm* made, int ranks, int rank, std::span<const Id> ids, const Config* config, Device device) {
  *notNull(made, "the place for the communicator") = nullptr;
  if (ranks < 1) refuseArgument("a communicator cannot have ", ranks, " ranks");
  if (rank < 0 || rank >= ranks) refuseArgument("rank ", rank, " is out of range for ", ranks, " ranks");
  std::optional<Id> spare;
  if (static_cast<size_t>(rank) < ids.size() && ids[rank].bytes != ids[0].bytes) spare = ids[rank];
  const int64_t seconds = secondsToStart();

  const std::shared_ptr<Communicator> communicator = Communicator::open(device, Choices::from(config));
  const auto start = [=, id = ids[0]] {
    if (spare) useUp(*spare);
    auto bootstrap = std::make_shared<TcpBootstrap>(rank, ranks);
    bootstrap->initialize(id.bytes, seconds);
    if (seconds < 0) bootstrap->setTimeout(std::chrono::milliseconds::max());
    communicator->requireOpen();
    communicator->adopt(Team(bootstrap, communicator->teamOptions()));
    communicator->requireOpen();
  };
  return submitSetUp({communicator, start, handOut(communicator, made)});
}

std::vector<Device> chooseDevices(int ranks, const int* ids) {
  const int gpus = gpuCount();
  std::vector<Device> devices(ranks, DeviceType::CPU);
  for (int rank = 0; rank < ranks && gpus > 0; ++rank) {
    const int id = ids != nullptr ? ids[rank] : rank;
    if (id < 0 || id >= gpus) refuseArgument("there is no GPU ", id, ": this process sees ", gpus);
    devices[rank] = {DeviceType::GPU, id};
  }
  return devices;
}

/// A group closes its communicators side by side, so one's kernels may be queued behind another's that are stuck.
Result closeHandle(Comm comm, Closing closing) {
  if (comm == nullptr) return Result::Success;
  const std::shared_ptr<Communicator> communicator = Communicator::find(comm);
  const auto close = [communicator, closing] { communicator->close(closing); };
  return submitEnding({.owner = communicator, .run = close, .undo = close, .alwaysBlocks = true});
}

}  // namespace

Result ncclGetVersion(int* version) {
  return guarded(__func__, [&] { *notNull(version, "the place for the version") = kVersion; });
}

Result ncclGetUniqueId(Id* id) {
  return guarded(__func__, [&] {
    notNull(id, "the place for the id");
    id->bytes = TcpBootstrap::createUniqueId();
  });
}

Result ncclCommInitRank(Comm* made, int ranks, Id id, int rank) {
  return groupable(__func__, [&] { return initialize(made, ranks, rank, {&id, 1}, nullptr, currentDevice()); });
}

Result ncclCommInitRankConfig(Comm* made, int ranks, Id id, int rank, const Config* config) {
  return groupable(__func__, [&] { return initialize(made, ranks, rank, {&id, 1}, config, currentDevice()); });
}

Result ncclCommInitRankScalable(Comm* made, int ranks, int rank, int idCount, const Id* ids, const Config* config) {
  return groupable(__func__, [&] {
    if (idCount < 1 || idCount > ranks) refuseArgument(idCount, " ids are out of range for ", ranks, " ranks");
    return initialize(made, ranks, rank, std::span(notNull(ids, "the list of ids"), idCount), config, currentDevice());
  });
}

Result ncclCommInitAll(Comm* made, int ranks, const int* devices) {
  return groupable(__func__, [&] {
    notNull(made, "the place for the communicators");
    if (ranks < 1) refuseArgument("a communicator cannot have ", ranks, " ranks");
    const std::vector<Device> chosen = chooseDevices(ranks, devices);
    const Id id{detail::createSharedId()};
    startGroup();
    try {
      for (int rank = 0; rank < ranks; ++rank) initialize(&made[rank], ranks, rank, {&id, 1}, nullptr, chosen[rank]);
    } catch (...) {
      failGroup(std::current_exception());
    }
    return endGroup();
  });
}

Result ncclCommFinalize(Comm comm) {
  if (comm == nullptr) return Result::Success;
  return groupable(__func__, [&] {
    const std::shared_ptr<Communicator> communicator = Communicator::findReady(comm);
    if (communicator->phase() == Phase::Finalized) refuseArgument("the communicator has been finalized already");
    if (communicator->phase() == Phase::Revoked) refuseArgument("a revoked communicator cannot be finalized");
    return submitEnding({communicator, [communicator] {
                           communicator->use([](const Team& team) { team.synchronize(); });
                           communicator->enter(Phase::Finalized);
                         }});
  });
}

Result ncclCommDestroy(Comm comm) {
  return groupable(__func__, [&] { return closeHandle(comm, Closing::AfterCalls); });
}

Result ncclCommAbort(Comm comm) {
  return groupable(__func__, [&] { return closeHandle(comm, Closing::AtOnce); });
}

Result ncclCommSuspend(Comm comm, int flags) {
  return groupable(__func__, [&] {
    const std::shared_ptr<Communicator> communicator = Communicator::findReady(comm);
    communicator->requireRunning();
    if ((flags & kSuspendMemory) == 0) return Result::Success;
    const auto suspend = [communicator] {
      communicator->use([&](Team& team) {
        team.suspend();
        communicator->freeStagingMemory();
      });
      communicator->enter(Phase::Suspended);
    };
    return submitEnding({communicator, suspend});
  });
}

Result ncclCommResume(Comm comm) {
  return groupable(__func__, [&] {
    const std::shared_ptr<Communicator> communicator = Communicator::findReady(comm);
    if (communicator->phase() != Phase::Suspended) refuse(Result::InvalidUsage, "the communicator is not suspended");
    const auto resume = [communicator] {
      communicator->use([](Team& team) { team.resume(); });
      communicator->enter(Phase::Running);
    };
    return submitEnding({communicator, resume});
  });
}

}  // namespace weft::nccl
