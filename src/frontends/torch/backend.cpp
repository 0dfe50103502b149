#include "backend.hpp"

namespace weft::pytorch {

namespace {

using c10d::OpType;

template <class Element>
const Element& only(const std::vector<Element>& list) {
  if (list.size() != 1) refuse("a call takes one tensor or list from each process, not ", list.size());
  return list.front();
}

/// Ranks other than a root give no list.
Tensors joinLists(const std::vector<Tensors>& lists) {
  Tensors all;
  for (const Tensors& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

void requirePairs(size_t outputs, size_t inputs) {
  if (outputs != inputs) refuse("a coalesced call has ", outputs, " outputs for ", inputs, " inputs");
}

template <class Options>
Operation operationOf(OpType type, const char* title, Tensors inputs, Tensors outputs, const Options& options) {
  return {type, title, std::move(inputs), std::move(outputs), options.asyncOp, options.timeout};
}

/// A group's description, or its name if it has none.
template <class Options>
std::string_view nameIn(const Options& options) {
  if constexpr (requires { options.group_desc; }) {
    if (!options.group_desc.empty() && options.group_desc != "undefined") return options.group_desc;
  }
  return options.group_name;
}

}  // namespace

TeamOptions optionsOf(std::string_view name, Milliseconds timeout, bool holdsStreamOnFault) {
  const char* setting = std::getenv("WEFT_TIMEOUT");  // NOLINT(concurrency-mt-unsafe)
  const bool isSet = setting != nullptr && setting[std::strspn(setting, " \t\r\n")] != '\0';
  return {.device = DeviceType::CPU,
          .timeout = isSet && timeout == kBackendDefaultTimeout ? Milliseconds() : timeout,
          .holdsStreamOnFault = holdsStreamOnFault,
          .hasIndependentMessages = true,
          .name = name};
}

Backend::Backend(Team cpu, const TeamOptions& options)
    : c10d::Backend(cpu.rank(), cpu.size()), group_(Group::open(std::move(cpu), options)) {
  init();
}

Backend::~Backend() {  // NOLINT(bugprone-exception-escape): only a failed allocation throws.
  withoutGil([this] { group_->close(); });
}

Backend::Result Backend::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
  if (!tensors.empty() && tensors.front().layout() != at::kStrided) return allreduce_sparse(tensors, options);
  return group_->runCollective(operationOf(OpType::ALLREDUCE, "weft:all_reduce", {}, tensors, options),
                               [tensors, op = options.reduceOp](Calls& calls) { calls.allReduce(only(tensors), op); });
}

Backend::Result Backend::allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) {
  Operation operation = operationOf(OpType::_ALLREDUCE_SPARSE, "weft:sparse_all_reduce", {}, tensors, options);
  // A GPU's entries go through the host, which must then be in the caller's stream.
  if (!only(tensors).is_cpu()) {
    Tensors onHost{tensors.front().cpu()};
    allreduce_sparse(onHost, options)->wait(kNoTimeout);
    const at::AutoDispatchBelowADInplaceOrView belowAutograd;
    tensors.front().copy_(onHost.front().to(tensors.front().device()));
    const WorkPointer work = c10::make_intrusive<Work>(group_->teams(), std::move(operation));
    work->complete();
    return work;
  }
  return group_->runOnCpu(std::move(operation), [tensors, op = options.reduceOp](Calls& calls) {
    calls.allReduceSparse(tensors.front(), op);
  });
}

Backend::Result Backend::allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) {
  return group_->runCollective(operationOf(OpType::ALLREDUCE_COALESCED, "weft:all_reduce", {}, tensors, options),
                               [tensors, op = options.reduceOp](Calls& calls) {
                                 for (const Tensor& tensor : tensors) calls.allReduce(tensor, op);
                               });
}

Backend::Result Backend::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
  return group_->runCollective(operationOf(OpType::REDUCE, "weft:reduce", {}, tensors, options),
                               [=](Calls& calls) { calls.reduce(only(tensors), options.reduceOp, options.rootRank); });
}

Backend::Result Backend::reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                                        const c10d::ReduceScatterOptions& options) {
  return group_->runCollective(
      operationOf(OpType::REDUCE_SCATTER, "weft:reduce_scatter", joinLists(inputs), outputs, options),
      [=](Calls& calls) { calls.reduceScatter(only(outputs), only(inputs), options.reduceOp); });
}

Backend::Result Backend::_reduce_scatter_base(Tensor& output, Tensor& input,
                                              const c10d::ReduceScatterOptions& options) {
  return group_->runCollective(
      operationOf(OpType::_REDUCE_SCATTER_BASE, "weft:reduce_scatter", {input}, {output}, options),
      [=](Calls& calls) { calls.reduceScatter(output, input, options.reduceOp); });
}

Backend::Result Backend::reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                         const c10d::ReduceScatterOptions& options) {
  return group_->runCollective(operationOf(OpType::COALESCED, "weft:reduce_scatter", inputs, outputs, options),
                               [=](Calls& calls) {
                                 requirePairs(outputs.size(), inputs.size());
                                 for (size_t index = 0; index < inputs.size(); ++index)
                                   calls.reduceScatter(outputs[index], inputs[index], options.reduceOp);
                               });
}

Backend::Result Backend::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
  return group_->runCollective(
      operationOf(OpType::BROADCAST, "weft:broadcast", {}, tensors, options),
      [tensors, root = options.rootRank](Calls& calls) { calls.broadcast(only(tensors), root); });
}

Backend::Result Backend::allgather(std::vector<Tensors>& outputs, Tensors& inputs,
                                   const c10d::AllgatherOptions& options) {
  return group_->runCollective(operationOf(OpType::ALLGATHER, "weft:all_gather", inputs, joinLists(outputs), options),
                               [=](Calls& calls) { calls.allGather(only(outputs), only(inputs)); });
}

Backend::Result Backend::allgather_coalesced(std::vector<Tensors>& outputs, Tensors& inputs,
                                             const c10d::AllgatherOptions& options) {
  return group_->runCollective(
      operationOf(OpType::ALLGATHER_COALESCED, "weft:all_gather", inputs, joinLists(outputs), options),
      [=](Calls& calls) {
        for (const Tensors& ofRank : outputs) requirePairs(ofRank.size(), inputs.size());
        for (size_t index = 0; index < inputs.size(); ++index) {
          Tensors parts;
          std::ranges::transform(outputs, std::back_inserter(parts),
                                 [index](const Tensors& ofRank) { return ofRank[index]; });
          calls.allGather(parts, inputs[index]);
        }
      });
}

Backend::Result Backend::_allgather_base(Tensor& output, Tensor& input, const c10d::AllgatherOptions& options) {
  return group_->runCollective(operationOf(OpType::_ALLGATHER_BASE, "weft:all_gather", {input}, {output}, options),
                               [=](Calls& calls) { calls.allGather(output, input); });
}

Backend::Result Backend::allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                         const c10d::AllgatherOptions& options) {
  return group_->runCollective(operationOf(OpType::COALESCED, "weft:all_gather", inputs, outputs, options),
                               [=](Calls& calls) {
                                 requirePairs(outputs.size(), inputs.size());
                                 for (size_t index = 0; index < inputs.size(); ++index)
                                   calls.allGather(outputs[index], inputs[index]);
                               });
}

Backend::Result Backend::gather(std::vector<Tensors>& outputs, Tensors& inputs, const c10d::GatherOptions& options) {
  const Tensors parts = joinLists(outputs);
  return group_->runCollective(
      operationOf(OpType::GATHER, "weft:gather", inputs, parts, options),
      [parts, inputs, root = options.rootRank](Calls& calls) { calls.gather(parts, only(inputs), root); });
}

Backend::Result Backend::gather_into_tensor(Tensor& output, Tensor& input, const c10d::GatherOptions& options) {
  const Tensors outputs = options.rootRank == getRank() ? Tensors{output} : Tensors();
  return group_->runCollective(
      operationOf(OpType::GATHER, "weft:gather", {input}, outputs, options),
      [output, input, root = options.rootRank](Calls& calls) { calls.gather(output, input, root); });
}

Backend::Result Backend::scatter(Tensors& outputs, std::vector<Tensors>& inputs, const c10d::ScatterOptions& options) {
  const Tensors parts = joinLists(inputs);
  return group_->runCollective(
      operationOf(OpType::SCATTER, "weft:scatter", parts, outputs, options),
      [outputs, parts, root = options.rootRank](Calls& calls) { calls.scatter(only(outputs), parts, root); });
}

Backend::Result Backend::alltoall_base(Tensor& output, Tensor& input, std::vector<int64_t>& outputRows,
                                       std::vector<int64_t>& inputRows, const c10d::AllToAllOptions& options) {
  return group_->runCollective(operationOf(OpType::ALLTOALL_BASE, "weft:all_to_all", {input}, {output}, options),
                               [=](Calls& calls) { calls.allToAll(output, input, outputRows, inputRows); });
}

Backend::Result Backend::alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) {
  return group_->runCollective(operationOf(OpType::ALLTOALL, "weft:all_to_all", inputs, outputs, options),
                               [=](Calls& calls) { calls.allToAll(outputs, inputs); });
}

void Backend::monitoredBarrier(const c10d::BarrierOptions& options, bool waitsForAll) {
  const Milliseconds limit =
      options.timeout == c10d::kUnsetTimeout ? group_->teams()->timeout() : std::max(options.timeout, Milliseconds(1));
  if (waitsForAll) return group_->barrierNamingAll(limit);
  group_->barrierOfHosts(false, limit);
}

Backend::Result Backend::send(Tensors& tensors, int peer, int tag) {
  return group_->runMessage({OpType::SEND, "weft:send", {only(tensors)}, {}}, peer, tag);
}

Backend::Result Backend::recv(Tensors& tensors, int peer, int tag) {
  return group_->runMessage({OpType::RECV, "weft:recv", {}, {only(tensors)}}, peer, tag);
}

Backend::Result Backend::recvAnysource(Tensors& tensors, int tag) {
  return group_->runMessage({OpType::RECVANYSOURCE, "weft:recvAnySource", {}, {only(tensors)}}, CpuMessages::kAnySource,
                            tag);
}

c10d::ErrorType Backend::getError() {
  try {
    if (const std::exception_ptr fault = group_->teams()->gpuFault()) std::rethrow_exception(fault);
    group_->teams()->cpu().check();
  } catch (const Error& error) {
    if (error.getErrorCode() == ErrorCode::Timeout) return c10d::ErrorType::TIMEOUT;
    return error.getErrorCode() == ErrorCode::RemoteError ? c10d::ErrorType::REMOTE_ERROR : c10d::ErrorType::COMM_ERROR;
  }
  return c10d::ErrorType::SUCCESS;
}

void Backend::eagerConnectSingleDevice(at::Device device) {
  if (!device.is_cpu()) group_->gpu().connect(device);
}

c10::intrusive_ptr<c10d::Backend> Backend::split(const c10::intrusive_ptr<c10d::Store>& /*store*/,
                                                 const std::vector<int>& ranks,
                                                 const c10::intrusive_ptr<c10d::Backend::Options>& options) {
  const auto place = std::ranges::find(ranks, getRank());
  if (place == ranks.end()) return nullptr;
  std::vector<int> rising = ranks;
  std::ranges::sort(rising);
  const TeamOptions ofPart =
      optionsOf(nameIn(*options), options->timeout, group_->teams()->options().holdsStreamOnFault);
  const auto derive = [&](Team& team) {
    return team.splitAmong(rising, 0, static_cast<int>(place - ranks.begin()), ofPart);
  };
  return c10::make_intrusive<Backend>(group_->deriveTeam(derive), ofPart);
}

std::vector<int64_t> Backend::agreeOnLostRanks() {
  group_->teams()->abortGpu();
  // A team shrinks only once. If that found no rank lost, its successor has the same ranks.
  survivors_ = group_->deriveTeam([this](Team& team) { return (survivors_ ? survivors_ : team).shrink(); });
  std::vector<int64_t> lost;
  for (int rank = 0; rank < getSize(); ++rank) {
    if (!std::ranges::binary_search(survivors_.formerRanks(), rank)) lost.push_back(rank);
  }
  return lost;
}

c10::intrusive_ptr<c10d::Backend> Backend::shrink(const std::vector<int64_t>& excluded, int flags,
                                                  const c10::intrusive_ptr<c10d::Backend::Options>& /*options*/) {
  constexpr int kAbortFlag = 1;  // PyTorch's SHRINK_ABORT.
  std::vector<int> staying;
  for (int rank = 0; rank < getSize(); ++rank) {
    if (std::ranges::count(excluded, rank) == 0) staying.push_back(rank);
  }
  const TeamOptions options = group_->teams()->options();
  Team team = std::exchange(survivors_, {});
  if (!team || team.formerRanks() != staying) {
    if ((flags & kAbortFlag) != 0) group_->teams()->abort();
    team = group_->deriveTeam([&](Team& old) { return old.splitAmong(staying, 0, 0, options); });
  }
  return c10::make_intrusive<Backend>(std::move(team), options);
}

void Backend::checkRanks(const std::vector<int>& ranks) const {
  const Team team = group_->teams()->cpu();
  try {
    team.check();
  } catch (const Error& error) {
    if (error.getErrorCode() == ErrorCode::RemoteError && std::ranges::count(ranks, team.culprit()) > 0) throw;
  }
}

void Backend::abort() {
  if (group_->teams()->isInherited()) return;
  survivors_ = {};
  group_->teams()->abort();
  withoutGil([this] { group_->close(); });
}

void Backend::shutdown() {
  survivors_ = {};
  std::exception_ptr unnoticed;
  withoutGil([&] { unnoticed = group_->close(true); });
  if (unnoticed) std::rethrow_exception(unnoticed);
}

}  // namespace weft::pytorch
