#pragma once

// What libnccl.so.2 exports. The build reads the names from here, and exports each with the prefix "p" as well.

#include <weft/team.hpp>

#include "frontends/nccl/abi.hpp"

namespace weft::nccl {

#pragma GCC visibility push(default)
extern "C" {

// errors.cpp
const char* ncclGetErrorString(Result result);
const char* ncclGetLastError(Comm comm);

// lifecycle.cpp
Result ncclGetVersion(int* version);
Result ncclGetUniqueId(Id* id);
Result ncclCommInitRank(Comm* made, int ranks, Id id, int rank);
Result ncclCommInitRankConfig(Comm* made, int ranks, Id id, int rank, const Config* config);
Result ncclCommInitRankScalable(Comm* made, int ranks, int rank, int idCount, const Id* ids, const Config* config);
Result ncclCommInitAll(Comm* made, int ranks, const int* devices);
Result ncclCommSplit(Comm comm, int color, int key, Comm* made, const Config* config);
Result ncclCommShrink(Comm comm, const int* excluded, int excludedCount, Comm* made, const Config* config, int flags);
Result ncclCommGrow(Comm comm, int ranks, const Id* id, int rank, Comm* made, const Config* config);
Result ncclCommGetUniqueId(Comm comm, Id* id);
Result ncclCommRevoke(Comm comm, int flags);
Result ncclCommFinalize(Comm comm);
Result ncclCommDestroy(Comm comm);
Result ncclCommAbort(Comm comm);
Result ncclCommSuspend(Comm comm, int flags);
Result ncclCommResume(Comm comm);

// queries.cpp
Result ncclCommGetAsyncError(Comm comm, Result* state);
Result ncclCommCount(Comm comm, int* ranks);
Result ncclCommUserRank(Comm comm, int* rank);
Result ncclCommCuDevice(Comm comm, int* device);
Result ncclCommMemStats(Comm comm, Statistic statistic, uint64_t* value);
Result ncclCommQueryProperties(Comm comm, Properties* properties);
RankSet ncclTeamWorld(Comm comm);
RankSet ncclTeamRail(Comm comm);
RankSet ncclTeamLsa(Comm comm);
RankSet ncclTeamCft(Comm comm, int mode);
RankSet ncclTeamCftMultimem(Comm comm);
int ncclTeamRankToWorld(Comm comm, RankSet set, int rank);
int ncclTeamRankToLsa(Comm comm, RankSet set, int rank);

// collectives.cpp
Result ncclAllReduce(const void* in, void* out, size_t count, Type type, Op op, Comm comm, Stream stream);
Result ncclReduceScatter(const void* in, void* out, size_t count, Type type, Op op, Comm comm, Stream stream);
Result ncclReduce(const void* in, void* out, size_t count, Type type, Op op, int root, Comm comm, Stream stream);
Result ncclAllGather(const void* in, void* out, size_t count, Type type, Comm comm, Stream stream);
Result ncclAlltoAll(const void* in, void* out, size_t count, Type type, Comm comm, Stream stream);
Result ncclBroadcast(const void* in, void* out, size_t count, Type type, int root, Comm comm, Stream stream);
Result ncclBcast(void* buffer, size_t count, Type type, int root, Comm comm, Stream stream);
Result ncclGather(const void* in, void* out, size_t count, Type type, int root, Comm comm, Stream stream);
Result ncclScatter(const void* in, void* out, size_t count, Type type, int root, Comm comm, Stream stream);
Result ncclSend(const void* in, size_t count, Type type, int peer, Comm comm, Stream stream);
Result ncclRecv(void* out, size_t count, Type type, int peer, Comm comm, Stream stream);
Result ncclAllReduceConfig(const void* in, void* out, size_t count, Type type, Op op, Comm comm, Stream stream,
                           const CallConfig* config);
Result ncclReduceScatterConfig(const void* in, void* out, size_t count, Type type, Op op, Comm comm, Stream stream,
                               const CallConfig* config);
Result ncclReduceConfig(const void* in, void* out, size_t count, Type type, Op op, int root, Comm comm, Stream stream,
                        const CallConfig* config);
Result ncclAllGatherConfig(const void* in, void* out, size_t count, Type type, Comm comm, Stream stream,
                           const CallConfig* config);
Result ncclAlltoAllConfig(const void* in, void* out, size_t count, Type type, Comm comm, Stream stream,
                          const CallConfig* config);
Result ncclBroadcastConfig(const void* in, void* out, size_t count, Type type, int root, Comm comm, Stream stream,
                           const CallConfig* config);
Result ncclGatherConfig(const void* in, void* out, size_t count, Type type, int root, Comm comm, Stream stream,
                        const CallConfig* config);
Result ncclScatterConfig(const void* in, void* out, size_t count, Type type, int root, Comm comm, Stream stream,
                         const CallConfig* config);
Result ncclRedOpCreatePreMulSum(Op* op, const void* scalar, Type type, Residence residence, Comm comm);
Result ncclRedOpDestroy(Op op, Comm comm);

// group.cpp
Result ncclGroupStart();
Result ncclGroupEnd();
Result ncclGroupSimulateEnd(Simulation* simulation);

// memory.cpp
Result ncclMemAlloc(void** pointer, size_t bytes);
Result ncclMemFree(void* pointer);
Result ncclCommRegister(Comm comm, void* pointer, size_t bytes, void** handle);
Result ncclCommDeregister(Comm comm, void* handle);
Result ncclCommWindowRegister(Comm comm, void* pointer, size_t bytes, void** window, int flags);
Result ncclCommWindowDeregister(Comm comm, void* window);
Result ncclWinGetUserPtr(Comm comm, void* window, void** pointer);

// config.cpp
Result ncclParamBind(const Parameter** parameter, const char* key);
Result ncclParamGetI8(const Parameter* parameter, int8_t* value);
Result ncclParamGetI16(const Parameter* parameter, int16_t* value);
Result ncclParamGetI32(const Parameter* parameter, int32_t* value);
Result ncclParamGetI64(const Parameter* parameter, int64_t* value);
Result ncclParamGetU8(const Parameter* parameter, uint8_t* value);
Result ncclParamGetU16(const Parameter* parameter, uint16_t* value);
Result ncclParamGetU32(const Parameter* parameter, uint32_t* value);
Result ncclParamGetU64(const Parameter* parameter, uint64_t* value);
Result ncclParamGetStr(const Parameter* parameter, const char** value);
Result ncclParamGet(const Parameter* parameter, void* value, int room, int* length);
Result ncclParamGetParameter(const char* key, const char** value, int* length);
Result ncclParamGetAllParameterKeys(const char*** keys, int* count);
void ncclParamDumpAll();
void ncclResetDebugInit();
void ncclResetDebugInitInternal();

// unsupported.cpp
Result ncclSetEncryption(const EncryptionConfig* config);
Result ncclPutSignal(const void*, size_t, Type, int, void*, size_t, int, int, unsigned, Comm, Stream);
Result ncclSignal(int, int, int, unsigned, Comm, Stream);
Result ncclWaitSignal(int, void*, Comm, Stream);
Result ncclDevCommCreate(Comm, const void*, void*);
Result ncclDevCommDestroy(Comm, const void*);
Result ncclGetLsaDevicePointer(void*, size_t, int, void**);
Result ncclGetPeerDevicePointer(void*, size_t, int, void**);
Result ncclGetLsaMultimemDevicePointer(void*, size_t, void**);
Result ncclGetMultimemDevicePointer(void*, size_t, void*, void**);
Result ncclGetMultimemDeviceLeInfo(void*, size_t, void*, size_t*);
Result ncclGetCftDeviceLeInfo(void*, size_t, int, RankSet, void*, size_t*);
Result ncclGetPeerDeviceLeInfo(void*, size_t, int, void*, size_t*);
Result ncclLsaBarrierCreateRequirement(RankSet, int, void*, void*);
Result ncclCftBarrierCreateRequirement(RankSet, int, void*, void*);
Result ncclGinBarrierCreateRequirement(Comm, RankSet, int, void*, void*);
Result ncclGinOutboxCreateRequirement(int, int, void*, void*);
Result ncclGinInboxA2ACreateRequirement(RankSet, int, int, void*, void*);
Result ncclLLA2ACreateRequirement(int, int, void*, void*);
int ncclLLA2ACalcSlots(int, int);
}
#pragma GCC visibility pop

}  // namespace weft::nccl
