#include "collective/executor.hpp"
#include "collective/math/cpu_math.hpp"
#include "collective/protocol/bulk.hpp"
#include "collective/protocol/mirror.hpp"
#include "collective/protocol/packets.hpp"
#include "platform/gpu.hpp"

namespace weft::detail {

namespace {

class CpuExecutor final : public Executor {
 public:
  CpuExecutor(const TeamView& view, const Census& census, FaultDomain& domain)
      : view_(view), domain_(domain), vectors_(census.vectors) {}

  void checkBuffer(const void* pointer, uint64_t /*bytes*/, const char* role) const override {
    if (gpu_ != nullptr && gpu_->describe(pointer).kind == MemoryKind::Gpu) {
      throwInvalid("{} is a GPU pointer, but this team is on the CPU", role);
    }
  }

  void run(Request& request) override {
    const StrictFloatingPoint strict;
    if (runProtocol(request)) return;
    domain_.awaitRecord();
    domain_.check();
  }

 private:
  bool runProtocol(const Request& request) const {
    const Call& call = request.call;
    const CpuMath math(findCpuReduce(request.type, call.rule.combine, vectors_), call.rule);
    if (request.plan.algorithm == Algorithm::OneShot) return PacketAllReduce(view_, call, math).oneShot();
    if (request.plan.algorithm == Algorithm::TwoShot) return PacketAllReduce(view_, call, math).twoShot();
    if (request.plan.algorithm == Algorithm::Mirror) return mirrorAllReduce(view_, call, math);
    PeerBuffers buffers;
    return BulkAllReduce(view_, call, math).run(request.placement, buffers);
  }

  const TeamView view_;
  FaultDomain& domain_;
  const VectorSet vectors_;
  Gpu* const gpu_ = findStartedGpu();
};

}  // namespace

std::unique_ptr<Executor> makeCpuExecutor(const TeamView& view, const Census& census, FaultDomain& domain) {
  return std::make_unique<CpuExecutor>(view, census, domain);
}

}  // namespace weft::detail
