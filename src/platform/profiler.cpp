#include "platform/profiler.hpp"

// Some packagings of the toolkit leave NVTX out.
#if defined(WEFT_HAS_CUDA) && __has_include(<nvtx3/nvToolsExt.h>)

#include <nvtx3/nvToolsExt.h>

namespace weft::detail {

namespace {

/// NVTX looks for a tool at its first call, and gives null if there is none.
nvtxDomainHandle_t profilerDomain() {
  static const nvtxDomainHandle_t kDomain = nvtxDomainCreateA("Weft");
  return kDomain;
}

}  // namespace

bool isProfilerAttached() { return profilerDomain() != nullptr; }

void beginProfilerRange(const std::string& name, uint64_t number) {
  nvtxEventAttributes_t range{};
  range.version = NVTX_VERSION;
  range.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  range.messageType = NVTX_MESSAGE_TYPE_ASCII;
  range.message.ascii = name.c_str();
  range.payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64;
  range.payload.ullValue = number;
  nvtxDomainRangePushEx(profilerDomain(), &range);
}

void endProfilerRange() { nvtxDomainRangePop(profilerDomain()); }

}  // namespace weft::detail

#else

namespace weft::detail {

bool isProfilerAttached() { return false; }

void beginProfilerRange(const std::string& /*name*/, uint64_t /*number*/) {}

void endProfilerRange() {}

}  // namespace weft::detail

#endif
