// Functions that programs need in order to load, and whose features Weft lacks.

#include "frontends/nccl/api.hpp"
#include "frontends/nccl/group.hpp"

namespace weft::nccl {

namespace {

constexpr const char* kOneSided = "NCCL's one-sided API";
constexpr const char* kDeviceApi = "NCCL's device-side API";

Result unsupported(const char* function, const char* feature) {
  return groupable(function, [&] { refuse(Result::InvalidUsage, feature, " is not supported by Weft"); });
}

}  // namespace

Result ncclSetEncryption(const EncryptionConfig* config) {
  return guarded(__func__, [&] {
    if (config == nullptr) return;
    checkHeader(config->header, sizeof(EncryptionConfig), "NCCL_ENCRYPTION_CONFIG_INITIALIZER");
    if (config->mode == Encryption::SharedKey) refuse(Result::InvalidUsage, "encryption is not supported by Weft");
    if (config->mode != Encryption::None) refuseArgument(static_cast<int>(config->mode), " is no mode of encryption");
  });
}

Result ncclPutSignal(const void*, size_t, Type, int, void*, size_t, int, int, unsigned, Comm, Stream) {
  return unsupported(__func__, kOneSided);
}
Result ncclSignal(int, int, int, unsigned, Comm, Stream) { return unsupported(__func__, kOneSided); }
Result ncclWaitSignal(int, void*, Comm, Stream) { return unsupported(__func__, kOneSided); }

Result ncclDevCommCreate(Comm, const void*, void*) { return unsupported(__func__, kDeviceApi); }
Result ncclDevCommDestroy(Comm, const void*) { return unsupported(__func__, kDeviceApi); }
Result ncclGetLsaDevicePointer(void*, size_t, int, void**) { return unsupported(__func__, kDeviceApi); }
Result ncclGetPeerDevicePointer(void*, size_t, int, void**) { return unsupported(__func__, kDeviceApi); }
Result ncclGetLsaMultimemDevicePointer(void*, size_t, void**) { return unsupported(__func__, kDeviceApi); }
Result ncclGetMultimemDevicePointer(void*, size_t, void*, void**) { return unsupported(__func__, kDeviceApi); }
Result ncclGetMultimemDeviceLeInfo(void*, size_t, void*, size_t*) { return unsupported(__func__, kDeviceApi); }
Result ncclGetCftDeviceLeInfo(void*, size_t, int, RankSet, void*, size_t*) { return unsupported(__func__, kDeviceApi); }
Result ncclGetPeerDeviceLeInfo(void*, size_t, int, void*, size_t*) { return unsupported(__func__, kDeviceApi); }
Result ncclLsaBarrierCreateRequirement(RankSet, int, void*, void*) { return unsupported(__func__, kDeviceApi); }
Result ncclCftBarrierCreateRequirement(RankSet, int, void*, void*) { return unsupported(__func__, kDeviceApi); }
Result ncclGinBarrierCreateRequirement(Comm, RankSet, int, void*, void*) { return unsupported(__func__, kDeviceApi); }
Result ncclGinOutboxCreateRequirement(int, int, void*, void*) { return unsupported(__func__, kDeviceApi); }
Result ncclGinInboxA2ACreateRequirement(RankSet, int, int, void*, void*) { return unsupported(__func__, kDeviceApi); }
Result ncclLLA2ACreateRequirement(int, int, void*, void*) { return unsupported(__func__, kDeviceApi); }
int ncclLLA2ACalcSlots(int, int) {
  unsupported(__func__, kDeviceApi);
  return 0;
}

}  // namespace weft::nccl
