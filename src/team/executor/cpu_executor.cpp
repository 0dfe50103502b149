#include <weft/device/team/cpu_math.hpp>

#include "algorithms/all_reduce/bulk.hpp"
#include "algorithms/all_reduce/mirror.hpp"
#include "algorithms/all_reduce/one_shot.hpp"
#include "algorithms/all_reduce/two_shot.hpp"
#include "algorithms/exchange/bulk_exchange.hpp"
#include "algorithms/exchange/packet_exchange.hpp"
#include "algorithms/hierarchical/rows.hpp"
#include "algorithms/send_recv/transfers.hpp"
#include "platform/gpu.hpp"
#include "team/executor/executor.hpp"
#include "team/executor/peer_reader.hpp"
#include "team/network/network_proxy.hpp"

namespace weft::detail {

namespace {

class CpuExecutor final : public Executor {
 public:
  CpuExecutor(const TeamView& view, const TeamInfo& teamInfo, FaultDomain& domain, NetworkProxy* networkProxy,
              std::unique_ptr<PeerReader> reader)
      : view_(view),
        domain_(domain),
        networkProxy_(networkProxy),
        reader_(std::move(reader)),
        vectors_(teamInfo.vectors) {}

  void checkBuffer(const void* pointer, uint64_t /*bytes*/, const char* role, Stream /*stream*/) const override {
    if (gpu_ != nullptr && gpu_->describe(pointer).kind == MemoryKind::Gpu) {
      throwInvalid("{} is a GPU pointer, but this team is on the CPU", role);
    }
  }

  bool run(Request& request) override {
    const StrictFloatingPoint strict;
    const bool succeeded = runProtocol(request);
    if (!succeeded) domain_.awaitRecord();
    return succeeded;
  }

  void meet(Request& request) override {
    if (!run(request)) domain_.check();
  }

 private:
  struct TransferHost {
    static constexpr bool kSingleCopy = true;

    void networkProxy() const {
      if (owner.networkProxy_ != nullptr) owner.networkProxy_->advance(0);
    }
    void combine(Move move, const char* addend) const { math.reducePair(move, addend); }
    bool suits(const TransferMessage& message) const { return owner.reader_->suits(message.bytes); }
    bool exposes(const TransferMessage& message) const {
      if (!owner.reader_->canExpose(message.data)) return false;
      return hasLent = true;
    }
    bool copyFromPeer(int peer, const char* from, const TransferMessage& message) const {
      return owner.reader_->read(owner.view_, peer, message.data, from, message.bytes) ||
             awaitAbortCause(owner.view_, call, Epoch::begin(owner.view_, call));
    }

    const CpuExecutor& owner;
    const Call& call;
    const CpuMath& math;
    bool& hasLent;
  };

  bool runProtocol(const Request& request) const {
    const Call& call = request.call;
    if (request.rows != nullptr) return copyRows(view_, call, *request.rows);
    if (request.exchange != nullptr && !request.exchange->reduces) return exchange(request, NoMath());
    const CpuMath math(findCpuReduce(request.type, call.rule.combine, vectors_), call.rule);
    if (request.exchange != nullptr) return exchange(request, math);
    return request.table != nullptr ? transfer(request, math) : allReduce(request, math);
  }

  bool transfer(const Request& request, const CpuMath& math) const {
    Pass pass;
    bool hasLent = false;
    const TransferHost host{*this, request.call, math, hasLent};
    const auto run = [&] { return TransferRun(view_, request.call, *request.table, pass, host).run(); };
    const bool succeeded = networkProxy_ != nullptr ? networkProxy_->drive(std::ref(run)) : run();
    if (!succeeded && hasLent) setAbortFlags(view_);
    return succeeded;
  }

  bool exposes(const Exchange& parts) const {
    // For a lone rank that reduces, the others' copies cost no time.
    if ((parts.reduces && parts.hasOneReceiver) || !reader_->suits(parts.longest)) return false;
    for (int peer = 0; peer < view_.size; ++peer) {
      const Exchange::Sent& part = parts.sent[peer];
      if (peer == view_.rank || part.bytes == 0) continue;
      const bool isOverwritten =
          !parts.reduces && parts.received[peer].bytes > 0 && parts.received[peer].to == part.from;
      if (isOverwritten || !reader_->canExpose(part.from)) return false;
    }
    return true;
  }

  template <class Math>
  bool exchange(const Request& request, const Math& math) const {
    if (request.plan.algorithm == Algorithm::OneShot)
      return PacketExchange(view_, request.call, *request.exchange, math).run();
    const BulkExchange bulk(view_, request.call, *request.exchange, math);
    PeerBuffers buffers;
    if (request.plan.algorithm == Algorithm::Mirror) return bulk.mirror(buffers);
    if (request.placement.window == 0 && exposes(*request.exchange)) return bulk.runSingleCopy(*reader_, buffers);
    return bulk.run(request.placement, buffers);
  }

  bool allReduce(const Request& request, const CpuMath& math) const {
    const Call& call = request.call;
    if (request.plan.algorithm == Algorithm::OneShot) return oneShotAllReduce(view_, call, math);
    if (request.plan.algorithm == Algorithm::TwoShot) return twoShotAllReduce(view_, call, math);
    if (request.plan.algorithm == Algorithm::Mirror) return mirrorAllReduce(view_, call, math);
    PeerBuffers buffers;
    return BulkAllReduce(view_, call, math).run(request.placement, buffers);
  }

  const TeamView view_;
  FaultDomain& domain_;
  NetworkProxy* const networkProxy_;
  const std::unique_ptr<PeerReader> reader_;
  const VectorSet vectors_;
  Gpu* const gpu_ = findStartedGpu();
};

}  // namespace

std::unique_ptr<Executor> makeCpuExecutor(const TeamView& view, const TeamInfo& teamInfo, FaultDomain& domain,
                                          NetworkProxy* networkProxy, std::unique_ptr<PeerReader> reader) {
  return std::make_unique<CpuExecutor>(view, teamInfo, domain, networkProxy, std::move(reader));
}

}  // namespace weft::detail
