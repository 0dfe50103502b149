// The collectives, sends and receives: their arguments are checked as NCCL does, and put in Weft's terms.

#include <cstring>
#include <utility>

#include "frontends/nccl/api.hpp"
#include "frontends/nccl/gpu.hpp"
#include "frontends/nccl/group.hpp"

namespace weft::nccl {

namespace {

DataType translate(Type type) {
  constexpr std::array kTypes{DataType::Int8,    DataType::UInt8,    DataType::Int32,      DataType::UInt32,
                              DataType::Int64,   DataType::UInt64,   DataType::Float16,    DataType::Float32,
                              DataType::Float64, DataType::BFloat16, DataType::Float8E4M3, DataType::Float8E5M2};
  if (static_cast<size_t>(type) >= kTypes.size()) refuseArgument(static_cast<int>(type), " is no data type");
  return kTypes[static_cast<size_t>(type)];
}

void setOperation(Call& call, Op op, const Communicator& communicator) {
  constexpr std::array kOps{ReduceOp::Sum, ReduceOp::Product, ReduceOp::Max, ReduceOp::Min, ReduceOp::Average};
  if (static_cast<size_t>(op) < kOps.size()) {
    call.op = kOps[static_cast<size_t>(op)];
    return;
  }
  const auto [type, scalar] = communicator.factorOf(op);
  if (type != call.type) refuseArgument("the operation was created for ", type, ", and the call has ", call.type);
  call.scalar = scalar;
}

/// Programs pass anything for a buffer that this rank does not use.
void checkBuffers(Call& call, const Communicator& communicator) {
  const bool isRoot = call.root == communicator.rank();
  const bool reads = CollectiveInfo::count(infoOf(call.collective).input, 1, isRoot) > 0;
  const bool writes = CollectiveInfo::count(infoOf(call.collective).output, 1, isRoot) > 0;
  if (!reads) call.in = nullptr;
  if (!writes) call.out = nullptr;
  if (call.count == 0) return;
  if (reads) notNull(call.in, "the input");
  if (writes) notNull(call.out, "the output");
  size_t bytes = 0;
  if (__builtin_mul_overflow(call.count, sizeOf(call.type) * communicator.size(), &bytes)) {
    refuseArgument("a count of ", call.count, " is out of range");
  }
}

void checkPeer(const Call& call, const Communicator& communicator) {
  if (call.root < 0 || call.root >= communicator.size()) {
    refuseArgument(call.isMessage() ? "peer " : "root ", call.root, " is out of range for ", communicator.size(),
                   " ranks");
  }
  if (call.isMessage() && call.root == communicator.rank() && !inGroup()) {
    refuse(Result::InvalidUsage, "a rank's message to itself needs its send and its receive in one group");
  }
}

Event eventOf(const CallConfig* config) {
  if (config == nullptr) return nullptr;
  checkHeader(config->header, sizeof(Header), "NCCL_COLLCONFIG_INITIALIZER");
  return config->header.size >= sizeof(CallConfig) ? config->launched : nullptr;
}

/// As in NCCL, an empty collective meets no peer, so ranks that have nothing to give may leave it out.
void drop(const Call& call, const Communicator& communicator) {
  communicator.state();  // It throws a fault.
  if (call.launched != nullptr) recordEvent(communicator.device().id, call.launched, call.stream);
}

Result transfer(const char* function, Collective kind, const void* in, void* out, size_t count, Type type, Op op,
                int peer, Comm comm, Stream stream, const CallConfig* config = nullptr) {
  return groupable(function, [&] {
    const std::shared_ptr<Communicator> communicator = Communicator::findReady(comm);
    communicator->requireRunning();
    Call call{{kind, in, out, count, translate(type), ReduceOp::Sum, peer, stream}, eventOf(config)};
    setOperation(call, op, *communicator);
    checkPeer(call, *communicator);
    checkBuffers(call, *communicator);
    if (communicator->device().type == DeviceType::CPU) call.launched = nullptr;
    if (count == 0 && !call.isMessage()) return drop(call, *communicator);
    if (!infoOf(kind).reduces) {  // NCCL only counts their bytes, so the ranks' types may differ.
      call.count *= sizeOf(call.type);
      call.type = DataType::UInt8;
    }
    submit(communicator, call);
  });
}

}  // namespace

Result ncclAllReduce(const void* in, void* out, size_t count, Type type, Op op, Comm comm, Stream stream) {
  return transfer(__func__, Collective::AllReduce, in, out, count, type, op, 0, comm, stream);
}

Result ncclReduceScatter(const void* in, void* out, size_t count, Type type, Op op, Comm comm, Stream stream) {
  return transfer(__func__, Collective::ReduceScatter, in, out, count, type, op, 0, comm, stream);
}

Result ncclReduce(const void* in, void* out, size_t count, Type type, Op op, int root, Comm comm, Stream stream) {
  return transfer(__func__, Collective::Reduce, in, out, count, type, op, root, comm, stream);
}

Result ncclAllGather(const void* in, void* out, size_t count, Type type, Comm comm, Stream stream) {
  return transfer(__func__, Collective::AllGather, in, out, count, type, {}, 0, comm, stream);
}

Result ncclAlltoAll(const void* in, void* out, size_t count, Type type, Comm comm, Stream stream) {
  return transfer(__func__, Collective::AllToAll, in, out, count, type, {}, 0, comm, stream);
}

Result ncclBroadcast(const void* in, void* out, size_t count, Type type, int root, Comm comm, Stream stream) {
  return transfer(__func__, Collective::Broadcast, in, out, count, type, {}, root, comm, stream);
}

Result ncclGather(const void* in, void* out, size_t count, Type type, int root, Comm comm, Stream stream) {
  return transfer(__func__, Collective::Gather, in, out, count, type, {}, root, comm, stream);
}

Result ncclScatter(const void* in, void* out, size_t count, Type type, int root, Comm comm, Stream stream) {
  return transfer(__func__, Collective::Scatter, in, out, count, type, {}, root, comm, stream);
}

Result ncclBcast(void* buffer, size_t count, Type type, int root, Comm comm, Stream stream) {
  return transfer(__func__, Collective::Broadcast, buffer, buffer, count, type, {}, root, comm, stream);
}

Result ncclSend(const void* in, size_t count, Type type, int peer, Comm comm, Stream stream) {
  return transfer(__func__, Collective::Send, in, nullptr, count, type, {}, peer, comm, stream);
}

Result ncclRecv(void* out, size_t count, Type type, int peer, Comm comm, Stream stream) {
  return transfer(__func__, Collective::Recv, nullptr, out, count, type, {}, peer, comm, stream);
}

Result ncclAllReduceConfig(const void* in, void* out, size_t count, Type type, Op op, Comm comm, Stream stream,
                           const CallConfig* config) {
  return transfer(__func__, Collective::AllReduce, in, out, count, type, op, 0, comm, stream, config);
}

Result ncclReduceScatterConfig(const void* in, void* out, size_t count, Type type, Op op, Comm comm, Stream stream,
                               const CallConfig* config) {
  return transfer(__func__, Collective::ReduceScatter, in, out, count, type, op, 0, comm, stream, config);
}

Result ncclReduceConfig(const void* in, void* out, size_t count, Type type, Op op, int root, Comm comm, Stream stream,
                        const CallConfig* config) {
  return transfer(__func__, Collective::Reduce, in, out, count, type, op, root, comm, stream, config);
}

Result ncclAllGatherConfig(const void* in, void* out, size_t count, Type type, Comm comm, Stream stream,
                           const CallConfig* config) {
  return transfer(__func__, Collective::AllGather, in, out, count, type, {}, 0, comm, stream, config);
}

Result ncclAlltoAllConfig(const void* in, void* out, size_t count, Type type, Comm comm, Stream stream,
                          const CallConfig* config) {
  return transfer(__func__, Collective::AllToAll, in, out, count, type, {}, 0, comm, stream, config);
}

Result ncclBroadcastConfig(const void* in, void* out, size_t count, Type type, int root, Comm comm, Stream stream,
                           const CallConfig* config) {
  return transfer(__func__, Collective::Broadcast, in, out, count, type, {}, root, comm, stream, config);
}

Result ncclGatherConfig(const void* in, void* out, size_t count, Type type, int root, Comm comm, Stream stream,
                        const CallConfig* config) {
  return transfer(__func__, Collective::Gather, in, out, count, type, {}, root, comm, stream, config);
}

Result ncclScatterConfig(const void* in, void* out, size_t count, Type type, int root, Comm comm, Stream stream,
                         const CallConfig* config) {
  return transfer(__func__, Collective::Scatter, in, out, count, type, {}, root, comm, stream, config);
}

Result ncclRedOpCreatePreMulSum(Op* op, const void* scalar, Type type, Residence residence, Comm comm) {
  return guarded(__func__, [&] {
    const std::shared_ptr<Communicator> communicator = Communicator::findReady(comm);
    notNull(op, "the place for the operation");
    Communicator::Factor factor{translate(type), {notNull(scalar, "the scalar")}};
    if (residence == Residence::Host) {
      std::memcpy(&factor.scalar.bits, std::exchange(factor.scalar.address, nullptr), sizeOf(factor.type));
    } else if (residence != Residence::Device) {
      refuseArgument(static_cast<int>(residence), " is no residence of a scalar");
    }
    *op = communicator->addFactor(factor);
  });
}

Result ncclRedOpDestroy(Op op, Comm comm) {
  return guarded(__func__, [&] { Communicator::find(comm)->removeFactor(op); });
}

}  // namespace weft::nccl
