#include "base/errors.hpp"
#include "platform/gpu.hpp"

namespace weft::detail {

Gpu* findGpu() { return nullptr; }

Gpu* findStartedGpu() { return nullptr; }

Gpu& requireGpu() { throwInvalid("there is no GPU to use: this Weft was built without a CUDA toolkit"); }

}  // namespace weft::detail
