#include "cli/bench/rig.hpp"

namespace weft::cli {

int countGpus() { return 0; }

std::string describeGpus(int /*ranks*/) { return "no GPU"; }

std::unique_ptr<Rig> makeGpuRig(const BenchOptions& /*options*/, Ranks& /*ranks*/, const TeamMaker& /*makeTeam*/) {
  throw Error("this Weft was built without a CUDA toolkit", ErrorCode::InvalidUsage);
}

}  // namespace weft::cli
