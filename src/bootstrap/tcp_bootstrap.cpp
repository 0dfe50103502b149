#include <climits>
#include <weft/bootstrap.hpp>

#include "base/errors.hpp"
#include "base/log.hpp"
#include "bootstrap/collectives.hpp"
#include "bootstrap/launcher.hpp"
#include "net/socket.hpp"

namespace weft {

using detail::Mesh;

namespace {

constexpr Mesh::Tag kMeshBarrierTag = Mesh::Tag{INT_MIN} - 1;

std::span<char> checkedSpan(void* data, int size) {
  if (size < 0) detail::throwInvalid("a message cannot have {} bytes", size);
  if (data == nullptr && size > 0) detail::throwInvalid("the pointer to a message of {} bytes is null", size);
  return {static_cast<char*>(data), static_cast<size_t>(size)};
}

void initializeMesh(detail::ProcessBound<Mesh>& slot, int rank, int count, const detail::RendezvousInfo& rendezvousInfo,
                    int64_t timeoutSec) {
  if (slot) detail::throwInvalid("this bootstrap is initialized already");
  const detail::Deadline deadline(timeoutSec < 0 ? detail::kForever
                                                 : detail::bounded(std::chrono::seconds(timeoutSec)));
  const uint64_t leftWaiting = detail::clientsLeftWaiting();
  try {
    std::shared_ptr<Mesh> mesh = joinMesh(rendezvousInfo, rank, count, deadline);
    treeAllGather(*mesh, nullptr, 0, mesh->deadline());  // Opens the links through which a death is noticed.
    slot = std::move(mesh);
  } catch (const Error& error) {
    if (detail::clientsLeftWaiting() == leftWaiting) throw;
    detail::throwError(error.getErrorCode(), "rank {} could not accept links: {}. Then: {}", rank,
                       detail::describeErrno(EMFILE), detail::messageOf(error));
  }
}

}  // namespace

UniqueId TcpBootstrap::createUniqueId() {
  detail::configureLog();
  return detail::createRendezvousId();
}

std::shared_ptr<TcpBootstrap> TcpBootstrap::fromEnvironment() {
  return detail::Launch::fromEnvironment().makeBootstrap();
}

TcpBootstrap::TcpBootstrap(int rank, int nRanks) : rank_(rank), nRanks_(nRanks) {
  detail::configureLog();
  if (nRanks < 1 || nRanks > detail::kMaxBootstrapRanks) {
    detail::throwInvalid("a job has from 1 to {} ranks, not {}", detail::kMaxBootstrapRanks, nRanks);
  }
  detail::checkRank(rank, nRanks);
}

TcpBootstrap::TcpBootstrap(std::unique_ptr<Mesh> mesh)
    : rank_(mesh->rank()), nRanks_(mesh->size()), mesh_(std::shared_ptr<Mesh>(std::move(mesh))) {}

TcpBootstrap::~TcpBootstrap() = default;

void TcpBootstrap::initialize(UniqueId uniqueId, int64_t timeoutSec) {
  initializeMesh(mesh_, rank_, nRanks_, detail::RendezvousInfo::underId(uniqueId), timeoutSec);
  uniqueId_ = uniqueId;
}

void TcpBootstrap::initialize(const std::string& address, int64_t timeoutSec) {
  initializeMesh(mesh_, rank_, nRanks_, detail::RendezvousInfo::atAddress(address), timeoutSec);
}

UniqueId TcpBootstrap::getUniqueId() const { return uniqueId_; }

void TcpBootstrap::setTimeout(std::chrono::milliseconds limit) {
  if (limit.count() <= 0) detail::throwInvalid("a time limit must be positive, not {} ms", limit.count());
  mesh().setTimeout(detail::bounded(limit));
}

Mesh& TcpBootstrap::mesh() const {
  if (!mesh_) detail::throwInvalid("this bootstrap is not initialized; call initialize() first");
  mesh_->check();
  return *mesh_.shared();
}

int TcpBootstrap::getRank() const { return rank_; }

int TcpBootstrap::getNranks() const { return nRanks_; }

int TcpBootstrap::getNranksPerNode() const { return mesh().ranksOnThisHost(); }

void TcpBootstrap::send(void* data, int size, int peer, int tag) {
  detail::checkRank(peer, nRanks_);
  mesh().send(checkedSpan(data, size), peer, tag, mesh().deadline());
}

void TcpBootstrap::recv(void* data, int size, int peer, int tag) {
  detail::checkRank(peer, nRanks_);
  const std::span<char> room = checkedSpan(data, size);
  if (const size_t sent = mesh().receive(room, peer, tag, mesh().deadline()); sent > room.size()) {
    detail::throwInvalid("rank {} sent {} bytes with tag {}, but rank {} has room for {}", peer, sent, tag, rank_,
                         size);
  }
}

int TcpBootstrap::recvFromAny(std::vector<char>& data, int tag) { return mesh().receiveFromAny(data, tag); }

bool TcpBootstrap::hasLeft(int peer) {
  detail::checkRank(peer, nRanks_);
  return mesh().hasLeft(peer);
}

void TcpBootstrap::allGather(void* allData, int size) {
  const std::span<char> firstSlice = checkedSpan(allData, size);
  treeAllGather(mesh(), firstSlice.data(), firstSlice.size(), mesh().deadline());
}

void TcpBootstrap::barrier() { allGather(nullptr, 0); }

void TcpBootstrap::groupBarrier(const std::vector<int>& ranks) {
  Mesh& links = mesh();
  const detail::Deadline deadline = links.deadline();
  detail::groupBarrier(
      ranks, rank_, nRanks_, [&](int peer) { links.send({}, peer, kMeshBarrierTag, deadline); },
      [&](int peer) { links.receive({}, peer, kMeshBarrierTag, deadline); });
}

void TcpBootstrap::broadcast(void* data, int size, int root) {
  detail::checkRank(root, nRanks_);
  treeBroadcast(mesh(), checkedSpan(data, size), root, mesh().deadline());
}

}  // namespace weft
