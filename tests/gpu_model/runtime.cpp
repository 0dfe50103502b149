// Takes the place of the CUDA runtime where Weft loads a kernel, if the driver is the model. Each of the library's
// kernels then runs as its code for a CPU thread, with the arguments that a GPU would have got.

#include "gpu_model/runtime.hpp"

#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <atomic>
#include <map>

#include "algorithms/all_reduce/bulk.hpp"
#include "algorithms/all_reduce/one_shot.hpp"
#include "algorithms/all_reduce/two_shot.hpp"
#include "algorithms/common/row_copy.hpp"
#include "algorithms/exchange/bulk_exchange.hpp"
#include "algorithms/exchange/packet_exchange.hpp"
#include "algorithms/rms_norm/bulk_norm.hpp"
#include "algorithms/rms_norm/packet_norm.hpp"
#include "algorithms/rms_norm/rms_norm.hpp"
#include "algorithms/rms_norm/two_step_norm.hpp"
#include "algorithms/send_recv/transfers.hpp"
#include "experts/kernels.hpp"
#include "gpu_model/control.hpp"
#include "platform/queue_kernels.hpp"
#include "team/executor/team_kernels.hpp"

namespace gpu_model {

namespace {

using namespace weft::detail;

std::atomic<uint64_t> updates;

template <class T>
const T& parameterAt(void* const* parameters, int index) {
  return *static_cast<const T*>(parameters[index]);
}

void carryOut(const Copy& copy, const Accesses& accesses) {
  accesses.touch(copy.from, copy.bytes);
  if (copy.bytes > 0 && accesses.touch(copy.to, copy.bytes)) std::memcpy(copy.to, copy.from, copy.bytes);
}

void runGather(void* const* parameters, const Accesses& accesses) {
  for (const Copy& copy : parameterAt<CopyTable>(parameters, 0).copies) carryOut(copy, accesses);
}

void runShortCopy(void* const* parameters, const Accesses& accesses) {
  carryOut(parameterAt<Copy>(parameters, 0), accesses);
}

void runUpdate(void* const* parameters, const Accesses& accesses) {
  const auto& update = parameterAt<WordUpdate>(parameters, 0);
  uint64_t* result = parameterAt<uint64_t*>(parameters, 1);
  accesses.update(update.word);
  accesses.touch(result, sizeof *result);
  ++updates;
  *result = update.apply();
}

void runStore(void* const* parameters, const Accesses& accesses) {
  uint64_t* word = parameterAt<uint64_t*>(parameters, 0);
  if (accesses.touch(word, sizeof *word)) storeRelease(word, parameterAt<uint64_t>(parameters, 1));
}

/// Only a GPU's compiler reads the bodies of the kernels for messages.
template <class Work>
struct Messages {
  struct Host {
    static constexpr bool kSingleCopy = false;

    void advanceNetwork() const {}
    void combine(Rule rule, Move move, const char* addend) const { math.withRule(rule).reducePair(move, addend); }

    const CpuMath& math;
  };

  void operator()(const TeamView& team, const KernelCall& call, const CpuMath& math) const {
    Pass pass;
    TransferRun(team, call, work, pass, Host{math}).run();
  }

  Work work;
};

template <class Body, class Math>
void runTeamKernel(void* const* parameters, const Accesses& accesses) {
  const auto& call = parameterAt<KernelCall>(parameters, 0);
  const auto& team = parameterAt<TeamView>(parameters, 1);
  const auto& body = parameterAt<Body>(parameters, 2);
  accesses.touch(team.faulted, sizeof *team.faulted);
  accesses.touch(team.local, sizeof *team.local);
  if (call.in != nullptr && call.bytes > 0) accesses.touch(call.in, 1);
  if (call.out != nullptr) accesses.touch(call.out, call.bytes);
  for (int peer = 0; peer < team.size; ++peer) {
    if (!accesses.touch(team.scratch[peer], offsetof(Scratch, packets))) return;  // No peer would see what it does.
    accesses.touch(team.status[peer], sizeof(PeerStatus));
    if constexpr (requires { body.placement; }) {
      if (body.placement.window != 0) accesses.touch(body.placement.base[peer], 1);
    }
  }
  const StrictFloatingPoint strict;
  body(team, call, Math(team, call));
}

/// By the address under which the runtime knows each.
class Kernels : public std::map<const void*, Kernel> {
 public:
  Kernels() {
    emplace(gatherKernel(), Kernel{{sizeof(CopyTable)}, true, runGather});
    emplace(shortCopyKernel(), Kernel{{sizeof(Copy)}, false, runShortCopy});
    emplace(updateKernel(), Kernel{{sizeof(WordUpdate), sizeof(uint64_t*)}, false, runUpdate});
    emplace(storeKernel(), Kernel{{sizeof(uint64_t*), sizeof(uint64_t)}, false, runStore});
    add<GateKernel>(findGateKernel());
    add<PoisonKernel>(findPoisonKernel());
    addReducing<OneShotKernel, TwoShotKernel, BulkKernel, PacketExchangeKernel, BulkExchangeKernel>();
    addCopying<PacketExchangeKernel, BulkExchangeKernel, UploadKernel, Rows, ExtremesKernel>();
    addNorms<Float16>(weft::DataType::Float16);
    addNorms<BFloat16>(weft::DataType::BFloat16);
    addNorms<Float32>(weft::DataType::Float32);
    add<Messages<FewTransfers>, CpuMath>(findCopyingKernel<TransferKernel<FewTransfers, false>>());
    add<Messages<FewTransfers>, CpuMath>(findCopyingKernel<TransferKernel<FewTransfers, true>>());
    add<Messages<TransferTable>, CpuMath>(findCopyingKernel<TransferKernel<TransferTable, true>>());
    add<PairReductions, CpuMath>(findCopyingKernel<PairReductions>());
    add<Messages<BriefTransfers>, CpuMath>(findCopyingKernel<BriefTransferKernel>());
    addSteps<false, experts::DispatchStep, experts::CombineStep, experts::CountStep>();
    addSteps<true, experts::DispatchStep, experts::CombineStep>();
  }

 private:
  template <class Body, class Math = NoMath>
  void add(GpuKernel kernel) {
    emplace(kernel.symbol,
            Kernel{{sizeof(KernelCall), sizeof(TeamView), sizeof(Body)}, false, runTeamKernel<Body, Math>});
  }
  template <class... Bodies>
  void addCopying() {
    (add<Bodies>(findCopyingKernel<Bodies>()), ...);
  }
  template <class Format>
  void addNorms(weft::DataType type) {
    for (const int ranks : {0, 2, 4, 8}) {
      add<PairNormKernel<Format>, CpuMath>(findFusedNormKernel<PairNormKernel>(type, ranks));
      add<PacketNormKernel<Format>, CpuMath>(findFusedNormKernel<PacketNormKernel>(type, ranks));
      add<BulkNormKernel<Format>, CpuMath>(findFusedNormKernel<BulkNormKernel>(type, ranks));
    }
    addCopying<NormKernel<Format>>();
  }
  template <bool kIsDirect, class... Steps>
  void addSteps() {
    (add<experts::StepKernel<Steps, kIsDirect>>(experts::findKernel<Steps, kIsDirect>()), ...);
  }
  template <class... Bodies>
  void addReducing() {
    for (int type = 0; type < kDataTypeCount; ++type) {
      for (const int ranks : {0, 2, 4, 8})
        (add<Bodies, CpuMath>(findReducingKernel<Bodies>(static_cast<weft::DataType>(type), ranks)), ...);
    }
  }
};

/// Null unless the process's driver is the model.
decltype(&gpuModelLoad) findLoader() {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  return driver != nullptr ? reinterpret_cast<decltype(&gpuModelLoad)>(dlsym(driver, "gpuModelLoad")) : nullptr;
}

}  // namespace

uint64_t atomicsForPeers() { return updates; }

}  // namespace gpu_model

// NOLINTBEGIN(clang-diagnostic-reserved-*, readability-identifier-naming): the linker's names
extern "C" {

cudaError_t __real_cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* symbol);
cudaError_t __real_cudaGetFuncBySymbol(cudaFunction_t* function, const void* symbol);

cudaError_t __wrap_cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* symbol) {
  if (gpu_model::findLoader() == nullptr) return __real_cudaFuncGetAttributes(attributes, symbol);
  *attributes = {};
  return cudaSuccess;
}

cudaError_t __wrap_cudaGetFuncBySymbol(cudaFunction_t* function, const void* symbol) {
  const auto load = gpu_model::findLoader();
  if (load == nullptr) return __real_cudaGetFuncBySymbol(function, symbol);
  static const auto& kKernels = *new gpu_model::Kernels;
  const auto found = kKernels.find(symbol);
  *function = found != kKernels.end() ? static_cast<cudaFunction_t>(load(&found->second)) : nullptr;
  return *function != nullptr ? cudaSuccess : cudaErrorInvalidDeviceFunction;
}
}
// NOLINTEND(clang-diagnostic-reserved-*, readability-identifier-naming)
