#include "base/errors.hpp"
#include "platform/gpu.hpp"

namespace weft::detail {

Gpu* findGpu() { return nullptr; }

Gpu* findStartedGpu() { return nullptr; }

Gpu& requireGpu() { throwInvalid("there is no GPU to use: this Weft was built without a CUDA toolkit"); }

std::string explainRuntimeError(int code) { return text("error {}", code); }

std::string explainDriverError(int code) { return explainRuntimeError(code); }

}  // namespace weft::detail
