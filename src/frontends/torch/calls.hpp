#pragma once

#include <ATen/core/Tensor.h>

#include <torch/csrc/distributed/c10d/Types.hpp>
#include <weft/team.hpp>

namespace weft::pytorch {

using at::Tensor;
using Tensors = std::vector<Tensor>;

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw Error(c10::str(parts...), ErrorCode::InvalidUsage);
}

/// The tensor itself if its elements lie in order in memory, and else a copy.
Tensor dense(const Tensor& tensor);
/// Does nothing if they are the same. It may write to parameters and to inference tensors.
void copyInto(const Tensor& tensor, const Tensor& source);

/// Translates PyTorch's collectives into calls of a team, which start as one batch. On a GPU the current stream must be
/// the one that they run in.
class Calls {
 public:
  Calls(Team team, Stream stream) : team_(std::move(team)), stream_(stream) {}

  void allReduce(const Tensor& tensor, const c10d::ReduceOp& op);
  /// Only on the CPU. It starts its calls by itself.
  void allReduceSparse(const Tensor& tensor, const c10d::ReduceOp& op);
  void reduce(const Tensor& tensor, const c10d::ReduceOp& op, int64_t root);
  void reduceScatter(const Tensor& output, const Tensor& input, const c10d::ReduceOp& op);
  void reduceScatter(const Tensor& output, const Tensors& inputs, const c10d::ReduceOp& op);
  void broadcast(const Tensor& tensor, int64_t root);
  void allGather(const Tensor& output, const Tensor& input);
  void allGather(const Tensors& outputs, const Tensor& input);
  /// In these three, only the root's larger side is looked at.
  void gather(const Tensor& output, const Tensor& input, int64_t root);
  void gather(const Tensors& outputs, const Tensor& input, int64_t root);
  void scatter(const Tensor& output, const Tensors& inputs, int64_t root);
  void allToAll(const Tensor& output, const Tensor& input, c10::IntArrayRef outputRows, c10::IntArrayRef inputRows);
  void allToAll(const Tensors& outputs, const Tensors& inputs);
  void barrier() { calls_.push_back({.collective = Collective::Barrier, .stream = stream_}); }
  void send(const Tensor& tensor, int peer);
  void recv(const Tensor& tensor, int peer);

  /// Has `job` add a collective. If that throws, the team counts the call, so that this rank's next one does not pair
  /// up with the peers' present one.
  void addCollective(const std::function<void(Calls&)>& job);
  void start();
  /// After `start`: fills the outputs for which the calls had copies.
  void copyBack();

 private:
  using Ranges = std::vector<ElementRange>;

  // These give what the team gets instead.
  Tensor input(const Tensor& tensor);
  Tensor output(const Tensor& tensor);
  Tensor joinedInput(const Tensors& tensors);
  Tensor joinedOutput(const Tensors& tensors);

  std::vector<int64_t> countsOf(const Tensors& tensors) const;
  std::vector<int64_t> countsOfRows(const Tensor& tensor, c10::IntArrayRef rows) const;
  /// The tensors are dense, or undefined where this rank uses none.
  TeamCall& add(Collective collective, const Tensor& in, const Tensor& out, int64_t root = 0);
  void addReduction(Collective collective, const Tensor& in, const Tensor& out, const c10d::ReduceOp& op,
                    int64_t root = 0);
  void addUneven(const Tensor& in, Ranges sent, const Tensor& out, c10::IntArrayRef received);

  Team team_;
  const Stream stream_;
  c10::SmallVector<TeamCall, 1> calls_;
  Tensors copies_;
  std::vector<std::unique_ptr<Ranges>> ranges_;
  std::vector<std::pair<Tensor, Tensor>> toFill_;  ///< Each with its source.
};

}  // namespace weft::pytorch
