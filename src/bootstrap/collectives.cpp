#include "bootstrap/collectives.hpp"

#include <algorithm>
#include <climits>

#include "base/errors.hpp"

namespace weft::detail {

namespace {

constexpr Mesh::Tag kTreeTag = Mesh::Tag{INT_MAX} + 1;
constexpr size_t kPartBytes = size_t{1} << 30;

int parentOf(int rank) { return rank & (rank - 1); }

/// A rank's subtree is the ranks from itself up to this one.
int subtreeEnd(int rank, int size) { return rank == 0 ? size : std::min(size, rank + (rank & -rank)); }

/// The largest subtree comes first, since it has the furthest to go.
std::vector<int> childrenOf(int rank, int size) {
  std::vector<int> children;
  for (int step = 1; rank + step < subtreeEnd(rank, size); step *= 2) children.insert(children.begin(), rank + step);
  return children;
}

// The last part is always shorter than `kPartBytes`, so ranks that disagree on a size cannot fall out of step.

void sendParts(Mesh& mesh, std::span<char> data, int peer, const Deadline& deadline) {
  for (size_t at = 0; at <= data.size(); at += kPartBytes) {
    mesh.send(data.subspan(at, std::min(kPartBytes, data.size() - at)), peer, kTreeTag, deadline);
  }
}

void receiveParts(Mesh& mesh, std::span<char> data, int peer, const Deadline& deadline) {
  for (size_t at = 0; at <= data.size(); at += kPartBytes) {
    const std::span<char> part = data.subspan(at, std::min(kPartBytes, data.size() - at));
    if (const size_t size = mesh.receive(part, peer, kTreeTag, deadline); size != part.size()) {
      mesh.fail({ErrorCode::InvalidUsage,
                 text("{} and {} made different collective calls on the bootstrap: one sent {} bytes, and "
                      "the other expected {}",
                      mesh.names().of(peer), mesh.names().of(mesh.rank()), size, part.size())});
    }
  }
}

}  // namespace

void treeAllGather(Mesh& mesh, char* slices, size_t sliceBytes, const Deadline& deadline) {
  const int rank = mesh.rank();
  const auto subtree = [&](int top) {
    return std::span(slices + top * sliceBytes, (subtreeEnd(top, mesh.size()) - top) * sliceBytes);
  };
  const std::vector<int> children = childrenOf(rank, mesh.size());
  for (const int child : children) receiveParts(mesh, subtree(child), child, deadline);
  if (rank != 0) {
    sendParts(mesh, subtree(rank), parentOf(rank), deadline);
    receiveParts(mesh, subtree(0), parentOf(rank), deadline);
  }
  for (const int child : children) sendParts(mesh, subtree(0), child, deadline);
}

void treeBroadcast(Mesh& mesh, std::span<char> data, int root, const Deadline& deadline) {
  const int rank = mesh.rank();
  std::vector<int> neighbours = childrenOf(rank, mesh.size());
  int source = parentOf(rank);
  for (const int child : neighbours) {
    if (root >= child && root < subtreeEnd(child, mesh.size())) source = child;
  }
  if (rank != 0) neighbours.insert(neighbours.begin(), parentOf(rank));

  if (rank != root) receiveParts(mesh, data, source, deadline);
  for (const int neighbour : neighbours) {
    if (rank == root || neighbour != source) sendParts(mesh, data, neighbour, deadline);
  }
}

void groupBarrier(std::vector<int> ranks, int self, int count, const std::function<void(int)>& notify,
                  const std::function<void(int)>& await) {
  for (const int rank : ranks) checkRank(rank, count);
  std::ranges::sort(ranks);
  if (const auto twice = std::ranges::adjacent_find(ranks); twice != ranks.end()) {
    throwInvalid("rank {} is in the barrier's group twice", *twice);
  }
  const size_t place = std::ranges::find(ranks, self) - ranks.begin();
  if (place == ranks.size()) throwInvalid("rank {} called a barrier whose group it is not in", self);

  // Up a binary tree and down again. Each send meets a receive, so it also works where sends block.
  const size_t firstChild = 2 * place + 1;
  const size_t childrenEnd = std::min(ranks.size(), firstChild + 2);
  for (size_t child = firstChild; child < childrenEnd; ++child) await(ranks[child]);
  if (place != 0) {
    notify(ranks[(place - 1) / 2]);
    await(ranks[(place - 1) / 2]);
  }
  for (size_t child = firstChild; child < childrenEnd; ++child) notify(ranks[child]);
}

std::vector<Bytes> gatherBytes(Bootstrap& bootstrap, std::string_view action, const std::function<Bytes()>& make) {
  constexpr uint32_t kMaxBytes = 4096;
  struct Head {
    uint32_t bytes;
    uint32_t isError;
  };

  Bytes own;
  std::exception_ptr failure;
  try {
    own = make();
    if (own.size() > kMaxBytes) throwError(ErrorCode::InternalError, "a message of {} bytes is too long", own.size());
  } catch (const BaseError& error) {
    failure = std::current_exception();
    const std::string_view message = std::string_view(messageOf(error)).substr(0, kMaxBytes);
    own.assign(message.begin(), message.end());
  }
  const size_t self = bootstrap.getRank();
  std::vector<Head> heads(bootstrap.getNranks());
  heads[self] = {static_cast<uint32_t>(own.size()), failure ? 1U : 0U};
  bootstrap.allGather(heads.data(), sizeof(Head));

  const uint32_t longest = std::ranges::max(heads, {}, &Head::bytes).bytes;
  if (longest > kMaxBytes) throwInvalid("the ranks are making different set-up calls");
  Bytes all(heads.size() * longest);
  std::ranges::copy(own, all.begin() + self * longest);
  if (longest > 0) bootstrap.allGather(all.data(), static_cast<int>(longest));
  if (failure) std::rethrow_exception(failure);

  std::vector<Bytes> gathered;
  for (const Head& head : heads) {
    const std::string_view part(all.data() + gathered.size() * longest, head.bytes);
    if (head.isError != 0) {
      throwError(ErrorCode::RemoteError, "{} could not {}: {}",
                 namesOf(bootstrap).describe(static_cast<int>(gathered.size())), action, printable(part));
    }
    gathered.emplace_back(part.begin(), part.end());
  }
  return gathered;
}

void onAllRanks(Bootstrap& bootstrap, std::string_view action, const std::function<void()>& work) {
  gatherBytes(bootstrap, action, [&] {
    work();
    return Bytes();
  });
}

}  // namespace weft::detail
