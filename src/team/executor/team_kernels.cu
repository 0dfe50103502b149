#include "team/executor/team_kernels.hpp"

namespace weft::detail {

GpuKernel findGateKernel() { return gpuKernelOf<GateKernel>(); }
GpuKernel findPoisonKernel() { return gpuKernelOf<PoisonKernel>(); }

}  // namespace weft::detail
