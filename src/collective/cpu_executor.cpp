#include "collective/executor.hpp"
#include "collective/math/cpu_math.hpp"
#include "collective/protocol/bulk.hpp"
#include "collective/protocol/bulk_exchange.hpp"
#include "collective/protocol/mirror.hpp"
#include "collective/protocol/packet_exchange.hpp"
#include "collective/protocol/packets.hpp"
#include "collective/protocol/rows.hpp"
#include "collective/protocol/transfers.hpp"
#include "collective/remote/relay.hpp"
#include "platform/gpu.hpp"

namespace weft::detail {

namespace {

class CpuExecutor final : public Executor {
 public:
  CpuExecutor(const TeamView& view, const Census& census, FaultDomain& domain, Relay* relay)
      : view_(view), domain_(domain), relay_(relay), vectors_(census.vectors) {}

  void checkBuffer(const void* pointer, uint64_t /*bytes*/, const char* role) const override {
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
    void relay() const {
      if (relayOrNull != nullptr) relayOrNull->advance(0);
    }
    void combine(Move move, const char* addend) const { math.reducePair(move, addend); }

    Relay* relayOrNull;
    const CpuMath& math;
  };

  bool runProtocol(const Request& request) const {
    const Call& call = request.call;
    if (request.rows != nullptr) return copyRows(view_, call, *request.rows);
    if (request.exchange != nullptr && !request.exchange->reduces) return exchange(request, NoMath());
    const CpuMath math(findCpuReduce(request.type, call.rule.combine, vectors_), call.rule);
    if (request.exchange != nullptr) return exchange(request, math);
    if (request.transfers == nullptr) return allReduce(request, math);
    Pass pass;
    return TransferRun(view_, call, *request.transfers, pass, TransferHost{relay_, math}).run();
  }

  template <class Math>
  bool exchange(const Request& request, const Math& math) const {
    if (request.plan.algorithm == Algorithm::OneShot)
      return PacketExchange(view_, request.call, *request.exchange, math).run();
    const BulkExchange bulk(view_, request.call, *request.exchange, math);
    PeerBuffers buffers;
    return request.plan.algorithm == Algorithm::Mirror ? bulk.mirror(buffers) : bulk.run(request.placement, buffers);
  }

  bool allReduce(const Request& request, const CpuMath& math) const {
    const Call& call = request.call;
    if (request.plan.algorithm == Algorithm::OneShot) return PacketAllReduce(view_, call, math).oneShot();
    if (request.plan.algorithm == Algorithm::TwoShot) return PacketAllReduce(view_, call, math).twoShot();
    if (request.plan.algorithm == Algorithm::Mirror) return mirrorAllReduce(view_, call, math);
    PeerBuffers buffers;
    return BulkAllReduce(view_, call, math).run(request.placement, buffers);
  }

  const TeamView view_;
  FaultDomain& domain_;
  Relay* const relay_;
  const VectorSet vectors_;
  Gpu* const gpu_ = findStartedGpu();
};

}  // namespace

std::unique_ptr<Executor> makeCpuExecutor(const TeamView& view, const Census& census, FaultDomain& domain,
                                          Relay* relay) {
  return std::make_unique<CpuExecutor>(view, census, domain, relay);
}

}  // namespace weft::detail
