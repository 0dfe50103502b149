#include "cli/bench/rig.hpp"

namespace weft::cli {

int countGpus() { return 0; }

GpuFacts describeGpu(int /*gpu*/) { throw Error(kNoGpu, ErrorCode::InvalidUsage); }

std::unique_ptr<GpuRig> makeGpuRig(int /*gpu*/) { throw Error(kNoGpu, ErrorCode::InvalidUsage); }

}  // namespace weft::cli
