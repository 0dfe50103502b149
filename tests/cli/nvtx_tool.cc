// The least that NVTX takes for a profiler. It prints each range.

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cinttypes>
#include <cstdio>
#include <cstring>

namespace {

nvtxDomainHandle_t createDomain(const char* name) { return reinterpret_cast<nvtxDomainHandle_t>(strdup(name)); }

int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* range) {
  return std::printf("push %s %s #%" PRIu64 "\n", reinterpret_cast<const char*>(domain), range->message.ascii,
                     range->payload.ullValue);
}

int pop(nvtxDomainHandle_t domain) { return std::printf("pop %s\n", reinterpret_cast<const char*>(domain)); }

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): NVTX looks for this name
extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t getTable) {
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  static_cast<const NvtxExportTableCallbacks*>(getTable(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
  *table[NVTX_CBID_CORE2_DomainCreateA] = reinterpret_cast<NvtxFunctionPointer>(createDomain);
  *table[NVTX_CBID_CORE2_DomainRangePushEx] = reinterpret_cast<NvtxFunctionPointer>(push);
  *table[NVTX_CBID_CORE2_DomainRangePop] = reinterpret_cast<NvtxFunctionPointer>(pop);
  return 1;
}
