#pragma once

// Collective calls along one binomial tree, so that they take O(log N) rounds and no rank has more than log N links.
// The tree also joins all ranks for news of a fault.

#include "bootstrap/mesh.hpp"

namespace weft::detail {

/// With slices of no bytes, this is a barrier.
void treeAllGather(Mesh& mesh, char* slices, size_t sliceBytes, const Deadline& deadline);
void treeBroadcast(Mesh& mesh, std::span<char> data, int root, const Deadline& deadline);

}  // namespace weft::detail
