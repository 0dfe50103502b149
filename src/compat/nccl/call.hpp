#pragma once

#include <optional>
#include <span>

#include "compat/nccl/abi.hpp"
#include "compat/nccl/scaler.hpp"

namespace weft::nccl {

enum class Kind { AllReduce, ReduceScatter, Reduce, AllGather, AllToAll, Broadcast, Gather, Scatter, Send, Recv };

/// A transfer, in Weft's terms. It needs nothing of the caller's but the buffers, so it can wait in a group.
struct Call {
  Kind kind;
  const void* in;
  void* out;
  size_t count;
  DataType type;
  ReduceOp op;
  int peer;  ///< Or the root.
  Stream stream;
  std::optional<Factor> factor;
  Event launched;
};

void startAlone(Team& team, Scaler& scaler, Call call);
void startAsBatch(Team& team, Scaler& scaler, std::span<Call> calls);

}  // namespace weft::nccl
