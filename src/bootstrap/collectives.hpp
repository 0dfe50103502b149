#pragma once

// Collectives for set-up. They use one binomial tree, so they take O(log N) rounds and at most log N links a rank.
// The tree also joins all ranks so that a fault reaches them.

#include <functional>
#include <vector>
#include <weft/bootstrap.hpp>

#include "base/serialization.hpp"
#include "bootstrap/mesh.hpp"

namespace weft::detail {

/// With slices of no bytes, this is a barrier.
void treeAllGather(Mesh& mesh, char* slices, size_t sliceBytes, const Deadline& deadline);
void treeBroadcast(Mesh& mesh, std::span<char> data, int root, const Deadline& deadline);

/// A barrier among `ranks` out of `count`, in O(log N) rounds of messages that carry nothing.
void groupBarrier(std::vector<int> ranks, int self, int count, const std::function<void(int)>& notify,
                  const std::function<void(int)>& await);

/// Collective. What `make` gives on each rank. If it throws on any, all of them throw; `action` completes "could not".
std::vector<Bytes> gatherBytes(Bootstrap& bootstrap, std::string_view action, const std::function<Bytes()>& make);

/// The same for work that gives nothing.
void onAllRanks(Bootstrap& bootstrap, std::string_view action, const std::function<void()>& work);

}  // namespace weft::detail
