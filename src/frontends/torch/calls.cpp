#include "calls.hpp"

#include <ATen/ATen.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>
#include <numeric>

namespace weft::pytorch {

namespace {

using Op = c10d::ReduceOp;
/// Keeps autograd and the version counter out of the backend's own copies.
using BelowAutograd = at::AutoDispatchBelowADInplaceOrView;

std::optional<DataType> dataTypeOf(at::ScalarType type) {
  switch (type) {
    case at::kChar:
      return DataType::Int8;
    case at::kByte:
      return DataType::UInt8;
    case at::kInt:
      return DataType::Int32;
    case at::kUInt32:
      return DataType::UInt32;
    case at::kLong:
      return DataType::Int64;
    case at::kUInt64:
      return DataType::UInt64;
    case at::kHalf:
      return DataType::Float16;
    case at::kBFloat16:
      return DataType::BFloat16;
    case at::kFloat:
      return DataType::Float32;
    case at::kDouble:
      return DataType::Float64;
    case at::kFloat8_e4m3fn:
      return DataType::Float8E4M3;
    case at::kFloat8_e5m2:
      return DataType::Float8E5M2;
    default:
      return std::nullopt;
  }
}

ReduceOp reduceOpOf(Op::RedOpType op, bool isBool) {
  switch (op) {
    case Op::SUM:
      return isBool ? ReduceOp::Max : ReduceOp::Sum;
    case Op::PRODUCT:
      return isBool ? ReduceOp::Min : ReduceOp::Product;
    case Op::MIN:
      return ReduceOp::Min;
    case Op::MAX:
      return ReduceOp::Max;
    case Op::BAND:
      return ReduceOp::And;
    case Op::BOR:
      return ReduceOp::Or;
    case Op::BXOR:
      return ReduceOp::Xor;
    case Op::AVG:
    case Op::PREMUL_SUM:
      if (isBool) refuse("Weft has no average or pre-multiplied sum of bool");
      return op == Op::AVG ? ReduceOp::Average : ReduceOp::Sum;
    default:
      refuse(static_cast<int>(op), " is no ReduceOp that Weft knows");
  }
}

std::vector<ElementRange> rangesOf(c10::IntArrayRef counts) {
  std::vector<ElementRange> ranges;
  size_t offset = 0;
  for (const size_t count : counts) ranges.push_back({std::exchange(offset, offset + count), count});
  return ranges;
}

bool areEqual(c10::IntArrayRef counts) {
  return std::ranges::adjacent_find(counts, std::not_equal_to()) == counts.end();
}

void requireAlike(const Tensor& one, const Tensor& other) {
  if (one.dtype() != other.dtype())
    refuse("the tensors of a call must have one type, not ", one.dtype(), " and ", other.dtype());
  if (one.device() != other.device())
    refuse("the tensors of a call must be on one device, not ", one.device(), " and ", other.device());
}

void requireEqual(c10::IntArrayRef counts) {
  if (!areEqual(counts)) refuse("the tensors of the list must have one size, not ", counts);
}

}  // namespace

Tensor dense(const Tensor& tensor) {
  if (tensor.layout() != at::kStrided)
    refuse("this call takes only strided tensors, and this one is ", tensor.layout());
  if (tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg()) return tensor;
  const BelowAutograd below;
  return at::empty(tensor.sizes(), tensor.options()).copy_(tensor);
}

void copyInto(const Tensor& tensor, const Tensor& source) {
  if (tensor.is_same(source)) return;
  const BelowAutograd below;
  tensor.copy_(source.view(tensor.sizes()));
}

Tensor Calls::input(const Tensor& tensor) {
  Tensor data = dense(tensor);
  if (!data.is_same(tensor)) copies_.push_back(data);
  return data;
}

Tensor Calls::output(const Tensor& tensor) {
  Tensor data = dense(tensor);
  if (!data.is_same(tensor)) toFill_.emplace_back(tensor, data);
  return data;
}

Tensor Calls::joinedInput(const Tensors& tensors) {
  const BelowAutograd below;
  Tensors flat;
  for (const Tensor& each : tensors) {
    requireAlike(each, tensors.front());
    flat.push_back(dense(each).view(-1));
  }
  return copies_.emplace_back(at::cat(flat));
}

Tensor Calls::joinedOutput(const Tensors& tensors) {
  const BelowAutograd below;
  const std::vector<int64_t> counts = countsOf(tensors);
  Tensor joined = at::empty(std::reduce(counts.begin(), counts.end()), tensors.front().options().layout(at::kStrided));
  const Tensors parts = joined.split_with_sizes(counts);
  for (size_t index = 0; index < parts.size(); ++index) {
    requireAlike(tensors[index], joined);
    toFill_.emplace_back(tensors[index], parts[index]);
  }
  return joined;
}

std::vector<int64_t> Calls::countsOf(const Tensors& tensors) const {
  if (std::ssize(tensors) != team_.size())
    refuse("the list has ", tensors.size(), " tensors, but the group has ", team_.size(), " ranks");
  std::vector<int64_t> counts;
  std::ranges::transform(tensors, std::back_inserter(counts), &Tensor::numel);
  return counts;
}

std::vector<int64_t> Calls::countsOfRows(const Tensor& tensor, c10::IntArrayRef rows) const {
  const int64_t all = tensor.dim() > 0 ? tensor.size(0) : 1;
  std::vector<int64_t> counts = rows.empty() ? std::vector<int64_t>(team_.size(), all / team_.size()) : rows.vec();
  const auto isPossible = [all](int64_t count) { return count >= 0 && count <= all; };
  if (std::ssize(counts) != team_.size() || !std::ranges::all_of(counts, isPossible) ||
      std::reduce(counts.begin(), counts.end()) != all) {
    refuse(all, " rows cannot be split as ", c10::IntArrayRef(counts), " among ", team_.size(), " ranks");
  }
  for (int64_t& count : counts) count *= all > 0 ? tensor.numel() / all : 0;
  return counts;
}

TeamCall& Calls::add(Collective collective, const Tensor& in, const Tensor& out, int64_t root) {
  if (root < 0 || root >= team_.size())
    refuse("rank ", root, " is out of range: the group has ", team_.size(), " ranks");
  if (in.defined() && out.defined()) requireAlike(in, out);
  const Tensor& any = in.defined() ? in : out;
  const CollectiveInfo& info = infoOf(collective);
  const auto partsOf = [&](Parts parts) {
    return static_cast<int64_t>(CollectiveInfo::count(parts, team_.size(), root == team_.rank()));
  };
  const int64_t inParts = partsOf(info.input);
  const int64_t outParts = partsOf(info.output);
  const int64_t count = inParts > 0 ? in.numel() / inParts : outParts > 0 ? out.numel() / outParts : 0;
  if ((inParts > 0 && in.numel() != count * inParts) || (outParts > 0 && out.numel() != count * outParts)) {
    refuse(info.name, " among ", team_.size(), " ranks cannot take an input of ", in.numel(),
           " elements and an output of ", out.numel());
  }
  // What has no `DataType` moves as bytes.
  const std::optional<DataType> type = dataTypeOf(any.scalar_type());
  calls_.push_back({.collective = collective,
                    .in = in.defined() ? in.const_data_ptr() : nullptr,
                    .out = out.defined() ? out.mutable_data_ptr() : nullptr,
                    .count = static_cast<size_t>(count) * (type ? 1 : any.itemsize()),
                    .type = type.value_or(DataType::UInt8),
                    .root = static_cast<int>(root),
                    .stream = stream_});
  return calls_.back();
}

void Calls::addReduction(Collective collective, const Tensor& in, const Tensor& out, const Op& op, int64_t root) {
  TeamCall& call = add(collective, in, out, root);
  const at::ScalarType type = in.scalar_type();
  const at::ScalarType realType = c10::toRealValueType(type);
  call.op = reduceOpOf(op.op_, type == at::kBool);
  const std::optional<DataType> ofParts = in.is_complex() ? dataTypeOf(realType) : std::nullopt;
  if (ofParts && (call.op == ReduceOp::Sum || call.op == ReduceOp::Average)) {
    call.type = *ofParts;
    call.count /= sizeOf(call.type);
  } else if (!dataTypeOf(type) && type != at::kBool &&
             !(call.op >= ReduceOp::And && c10::isIntegralType(type, false))) {
    refuse("Weft cannot reduce ", c10::getDtypeNames(type).first, " with this operation");
  }
  if (op.op_ != Op::PREMUL_SUM) return;
  const auto* factor = dynamic_cast<const c10d::NCCLPreMulSumSupplement*>(op.supplement_.get());
  if (factor == nullptr) refuse("the pre-multiplied sum has no factor");
  const BelowAutograd below;
  if (factor->tensor_factor.defined()) {
    const Tensor& value = copies_.emplace_back(dense(factor->tensor_factor).to(in.device(), realType));
    call.scalar = Scalar{.address = value.const_data_ptr()};
    if (value.is_cuda()) {  // It may be the caller's own tensor, which no work keeps.
      const c10::impl::VirtualGuardImpl gpu(c10::kCUDA);
      gpu.recordDataPtrOnStream(value.storage().data_ptr(), gpu.getStream(value.device()));
    }
  } else {
    const Tensor value = at::scalar_tensor(factor->double_factor, at::dtype(realType));
    std::memcpy(&call.scalar.emplace().bits, value.const_data_ptr(), value.itemsize());
  }
}

void Calls::addUneven(const Tensor& in, Ranges sent, const Tensor& out, c10::IntArrayRef received) {
  TeamCall& call = add(Collective::AllToAllV, in, out);
  const auto keep = [&](Ranges ranges) {
    const size_t scale = in.itemsize() / sizeOf(call.type);
    for (ElementRange& range : ranges) range = {range.offset * scale, range.count * scale};
    return ranges_.emplace_back(std::make_unique<Ranges>(std::move(ranges))).get();
  };
  call.sent = keep(std::move(sent));
  call.received = keep(rangesOf(received));
}

void Calls::allReduce(const Tensor& tensor, const Op& op) {
  const Tensor data = output(tensor);
  addReduction(Collective::AllReduce, data, data, op);
}

/// Every rank gets all the entries, and adds them up in the order of the ranks.
void Calls::allReduceSparse(const Tensor& tensor, const Op& op) {
  if (op.op_ != Op::SUM || tensor.layout() != at::kSparse)
    refuse("of sparse tensors, Weft takes only the sum of those in COO format");
  const BelowAutograd below;
  const Tensor own = tensor.coalesce();
  const auto shape = static_cast<int64_t>(c10::get_hash(own.sizes().vec(), own.sparse_dim()));
  const Tensor facts = at::empty({team_.size(), 2}, at::kLong);
  allGather(facts, copies_.emplace_back(at::tensor({own._nnz(), shape})));
  start();
  if (!facts.select(1, 1).eq(shape).all().item<bool>())
    refuse("the ranks made different calls: their sparse tensors differ in shape");

  const auto gatherEntries = [&](const Tensor& entries) {
    Tensors all;
    std::vector<int64_t> sizes = entries.sizes().vec();
    for (int rank = 0; rank < team_.size(); ++rank) {
      sizes.front() = facts[rank][0].item<int64_t>();
      all.push_back(at::empty(sizes, entries.options()));
    }
    allGather(all, copies_.emplace_back(entries));
    return all;
  };
  const Tensors indices = gatherEntries(own._indices().t());
  const Tensors values = gatherEntries(own._values());
  start();
  copyBack();
  const Tensor sum =
      at::_sparse_coo_tensor_unsafe(at::cat(indices).t(), at::cat(values), own.sizes(), own.options()).coalesce();
  tensor.copy_(sum);
}

void Calls::reduce(const Tensor& tensor, const Op& op, int64_t root) {
  const Tensor data = root == team_.rank() ? output(tensor) : input(tensor);
  addReduction(Collective::Reduce, data, data, op, root);
}

void Calls::reduceScatter(const Tensor& output, const Tensor& input, const Op& op) {
  addReduction(Collective::ReduceScatter, this->input(input), this->output(output), op);
}

void Calls::reduceScatter(const Tensor& output, const Tensors& inputs, const Op& op) {
  const std::vector<int64_t> counts = countsOf(inputs);
  if (areEqual(counts)) return reduceScatter(output, joinedInput(inputs), op);
  for (int root = 0; root < team_.size(); ++root) {
    addReduction(Collective::Reduce, input(inputs[root]), root == team_.rank() ? this->output(output) : Tensor(), op,
                 root);
  }
}

void Calls::broadcast(const Tensor& tensor, int64_t root) {
  const Tensor data = root == team_.rank() ? input(tensor) : output(tensor);
  add(Collective::Broadcast, data, data, root);
}

void Calls::allGather(const Tensor& output, const Tensor& input) {
  add(Collective::AllGather, this->input(input), this->output(output));
}

void Calls::allGather(const Tensors& outputs, const Tensor& input) {
  const std::vector<int64_t> counts = countsOf(outputs);
  if (areEqual(counts)) return allGather(joinedOutput(outputs), input);
  const ElementRange whole{0, static_cast<size_t>(input.numel())};
  addUneven(this->input(input), Ranges(team_.size(), whole), joinedOutput(outputs), counts);
}

void Calls::gather(const Tensor& output, const Tensor& input, int64_t root) {
  add(Collective::Gather, this->input(input), root == team_.rank() ? this->output(output) : Tensor(), root);
}

void Calls::gather(const Tensors& outputs, const Tensor& input, int64_t root) {
  if (root != team_.rank()) return gather(Tensor(), input, root);
  requireEqual(countsOf(outputs));
  gather(joinedOutput(outputs), input, root);
}

void Calls::scatter(const Tensor& output, const Tensors& inputs, int64_t root) {
  if (root == team_.rank()) requireEqual(countsOf(inputs));
  add(Collective::Scatter, root == team_.rank() ? joinedInput(inputs) : Tensor(), this->output(output), root);
}

void Calls::allToAll(const Tensor& output, const Tensor& input, c10::IntArrayRef outputRows,
                     c10::IntArrayRef inputRows) {
  if (outputRows.empty() && inputRows.empty()) {
    add(Collective::AllToAll, this->input(input), this->output(output));
  } else {
    addUneven(this->input(input), rangesOf(countsOfRows(input, inputRows)), this->output(output),
              countsOfRows(output, outputRows));
  }
}

void Calls::allToAll(const Tensors& outputs, const Tensors& inputs) {
  Ranges sent = rangesOf(countsOf(inputs));
  addUneven(joinedInput(inputs), std::move(sent), joinedOutput(outputs), countsOf(outputs));
}

void Calls::send(const Tensor& tensor, int peer) { add(Collective::Send, input(tensor), Tensor(), peer); }

void Calls::recv(const Tensor& tensor, int peer) { add(Collective::Recv, Tensor(), output(tensor), peer); }

void Calls::addCollective(const std::function<void(Calls&)>& job) {
  try {
    job(*this);
  } catch (const std::exception&) {
    team_.batch([this] {
      team_.barrier(stream_);
      throw;
    });
  }
}

void Calls::start() {
  if (calls_.empty()) return;
  team_.submit(calls_.data(), calls_.size(), {.isAsync = false});
  calls_.clear();
}

void Calls::copyBack() {
  for (const auto& [tensor, source] : std::exchange(toFill_, {})) copyInto(tensor, source);
}

}  // namespace weft::pytorch
