#pragma once

#include "group.hpp"

namespace weft::pytorch {

/// A limit of zero leaves it to `WEFT_TIMEOUT`, which replaces PyTorch's default where it is set.
TeamOptions optionsOf(std::string_view name, Milliseconds timeout, bool holdsStreamOnFault);

/// PyTorch's interface, under the names that 2.11 has. Later versions pass their new names on to those.
class Backend final : public c10d::Backend {
 public:
  using Result = c10::intrusive_ptr<c10d::Work>;

  struct Options : c10d::Backend::Options {
    explicit Options(Milliseconds timeout) : c10d::Backend::Options("weft", timeout) {}
  };

  Backend(Team cpu, const TeamOptions& options);
  ~Backend() override;

  // NOLINTNEXTLINE(readability-const-return-type): it is PyTorch's signature.
  const std::string getBackendName() const override { return "weft"; }
  c10::intrusive_ptr<c10d::Backend::Options> getBackendOptions() override { return options(); }
  c10::intrusive_ptr<Options> options() const { return c10::make_intrusive<Options>(group_->teams()->timeout()); }
  bool supportsSplitting() const override { return true; }
  bool supportsCoalescing() const override { return true; }
  bool supportsShrinking() const override { return true; }

  Result allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  Result allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  Result allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) override;
  Result reduce(Tensors& tensors, const c10d::ReduceOptions& options) override;
  Result reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                        const c10d::ReduceScatterOptions& options) override;
  Result _reduce_scatter_base(Tensor& output, Tensor& input, const c10d::ReduceScatterOptions& options) override;
  Result reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                         const c10d::ReduceScatterOptions& options) override;
  Result broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override;
  Result allgather(std::vector<Tensors>& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override;
  Result allgather_coalesced(std::vector<Tensors>& outputs, Tensors& inputs,
                             const c10d::AllgatherOptions& options) override;
  Result _allgather_base(Tensor& output, Tensor& input, const c10d::AllgatherOptions& options) override;
  Result allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                         const c10d::AllgatherOptions& options) override;
  Result gather(std::vector<Tensors>& outputs, Tensors& inputs, const c10d::GatherOptions& options) override;
  Result scatter(Tensors& outputs, std::vector<Tensors>& inputs, const c10d::ScatterOptions& options) override;
  Result alltoall_base(Tensor& output, Tensor& input, std::vector<int64_t>& outputRows, std::vector<int64_t>& inputRows,
                       const c10d::AllToAllOptions& options) override;
  Result alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) override;
  Result barrier(const c10d::BarrierOptions& options) override {
    return group_->barrier(options.asyncOp, options.timeout);
  }
  void monitoredBarrier(const c10d::BarrierOptions& options, bool waitsForAll) override;
  Result send(Tensors& tensors, int peer, int tag) override;
  Result recv(Tensors& tensors, int peer, int tag) override;
  Result recvAnysource(Tensors& tensors, int tag) override;
  void startCoalescing() override { group_->beginBatch(); }
  Result endCoalescing() override { return group_->endBatch(); }

  // Only some versions have these two, so neither can say `override`.
  // NOLINTBEGIN(modernize-use-override)
  Result gather_into_tensor(Tensor& output, Tensor& input, const c10d::GatherOptions& options);
  void addEphemeralTimeout(const Milliseconds& extra) { group_->extendTimeout(extra); }
  // NOLINTEND(modernize-use-override)

  void setTimeout(Milliseconds limit) override { group_->setTimeout(limit); }
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return group_->teams()->calls(); }
  c10d::ErrorType getError() override;
  void eagerConnectSingleDevice(at::Device device) override;

  c10::intrusive_ptr<c10d::Backend> split(const c10::intrusive_ptr<c10d::Store>& store, const std::vector<int>& ranks,
                                          const c10::intrusive_ptr<c10d::Backend::Options>& options) override;
  c10::intrusive_ptr<c10d::Backend> shrink(const std::vector<int64_t>& excluded, int flags,
                                           const c10::intrusive_ptr<c10d::Backend::Options>& options) override;
  /// Collective among the ranks that are left. Returns the others, for which `shrink` is to be called next.
  std::vector<int64_t> agreeOnLostRanks();

  /// Throws the group's fault if that is the loss of one of these ranks.
  void checkRanks(const std::vector<int>& ranks) const;

  void abort() override;
  void shutdown() override;

 private:
  const std::shared_ptr<Group> group_;
  Team survivors_;
};

}  // namespace weft::pytorch
