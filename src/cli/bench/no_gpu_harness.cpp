#include "cli/bench/harness.hpp"

namespace weft::cli {

int countGpus() { return 0; }

GpuFacts describeGpu(int /*gpu*/) { throw Error(kNoGpu, ErrorCode::InvalidUsage); }

std::unique_ptr<GpuHarness> makeGpuHarness(int /*gpu*/) { throw Error(kNoGpu, ErrorCode::InvalidUsage); }

}  // namespace weft::cli
