// Compiles only if Weft's declarations agree with the nccl.h on the include path. test_nccl.py provides functions.hpp.

#define NCCL_OS_LINUX  // Else ncclResetDebugInit is an empty macro.
#include <nccl.h>

#include <type_traits>

#include "frontends/nccl/abi.hpp"
#if NCCL_VERSION_CODE >= 23200
#include <nccl_device/host.h>
#endif

namespace own = weft::nccl;

template <class T>
constexpr bool kIsWord = std::is_integral_v<T> || std::is_enum_v<T>;

template <class A, class B>
constexpr bool passAlike() {
  if constexpr (std::is_void_v<A> || std::is_void_v<B>) {
    return std::is_same_v<A, B>;
  } else {
    return sizeof(A) == sizeof(B) && kIsWord<A> == kIsWord<B>;  // NOLINT(bugprone-sizeof-expression)
  }
}

template <class R, class... A, class S, class... B>
constexpr bool callAlike(R (*)(A...), S (*)(B...)) {
  return passAlike<R, S>() && (passAlike<A, B>() && ...);
}

#include "functions.hpp"

#define SAME_VALUE(theirs, ours) static_assert(static_cast<long>(theirs) == static_cast<long>(own::ours))
#define SAME_FIELD(Theirs, theirField, Ours, ourField)                           \
  static_assert(offsetof(Theirs, theirField) == offsetof(own::Ours, ourField) && \
                sizeof(Theirs::theirField) == sizeof(own::Ours::ourField))

SAME_VALUE(ncclSuccess, Result::Success);
SAME_VALUE(ncclUnhandledCudaError, Result::CudaError);
SAME_VALUE(ncclSystemError, Result::SystemError);
SAME_VALUE(ncclInternalError, Result::InternalError);
SAME_VALUE(ncclInvalidArgument, Result::InvalidArgument);
SAME_VALUE(ncclInvalidUsage, Result::InvalidUsage);
SAME_VALUE(ncclRemoteError, Result::RemoteError);
SAME_VALUE(ncclInProgress, Result::InProgress);

SAME_VALUE(ncclInt8, Type::Int8);
SAME_VALUE(ncclUint8, Type::UInt8);
SAME_VALUE(ncclInt32, Type::Int32);
SAME_VALUE(ncclUint32, Type::UInt32);
SAME_VALUE(ncclInt64, Type::Int64);
SAME_VALUE(ncclUint64, Type::UInt64);
SAME_VALUE(ncclFloat16, Type::Float16);
SAME_VALUE(ncclFloat32, Type::Float32);
SAME_VALUE(ncclFloat64, Type::Float64);
SAME_VALUE(ncclBfloat16, Type::BFloat16);
SAME_VALUE(ncclFloat8e4m3, Type::Float8E4M3);
SAME_VALUE(ncclFloat8e5m2, Type::Float8E5M2);

SAME_VALUE(ncclSum, Op::Sum);
SAME_VALUE(ncclProd, Op::Product);
SAME_VALUE(ncclMax, Op::Max);
SAME_VALUE(ncclMin, Op::Min);
SAME_VALUE(ncclAvg, Op::Average);
SAME_VALUE(ncclNumOps, Op::FirstCreated);
SAME_VALUE(ncclScalarDevice, Residence::Device);
SAME_VALUE(ncclScalarHostImmediate, Residence::Host);
SAME_VALUE(NCCL_CONFIG_UNDEF_INT, kUnset);
SAME_VALUE(NCCL_SPLIT_NOCOLOR, kNoColor);
SAME_VALUE(NCCL_UNDEF_FLOAT, kNoEstimate);

constexpr ncclConfig_t kConfig = NCCL_CONFIG_INITIALIZER;
constexpr ncclSimInfo_t kSimulation = NCCL_SIM_INFO_INITIALIZER;
SAME_VALUE(kConfig.magic, kMagic);
SAME_VALUE(kSimulation.magic, kSimulationMagic);
SAME_FIELD(ncclConfig_t, size, Header, size);
SAME_FIELD(ncclConfig_t, magic, Header, magic);
SAME_FIELD(ncclConfig_t, blocking, Config, blocking);
SAME_FIELD(ncclConfig_t, minCTAs, Config, minBlocks);
SAME_FIELD(ncclConfig_t, maxCTAs, Config, maxBlocks);
SAME_FIELD(ncclSimInfo_t, estimatedTime, Simulation, estimatedTime);
static_assert(sizeof(ncclSimInfo_t) == sizeof(own::Simulation));

#if NCCL_VERSION_CODE >= 23200
SAME_VALUE(ncclTimeout, Result::Timeout);
SAME_VALUE(NCCL_SUSPEND_MEM, kSuspendMemory);
SAME_VALUE(ncclStatGpuMemSuspend, Statistic::SuspendableBytes);
SAME_VALUE(ncclStatGpuMemSuspended, Statistic::IsSuspended);
SAME_VALUE(ncclStatGpuMemPersist, Statistic::PersistentBytes);
SAME_VALUE(ncclStatGpuMemTotal, Statistic::TotalBytes);
SAME_VALUE(NCCL_ENCRYPTION_MODE_NONE, Encryption::None);
SAME_VALUE(NCCL_ENCRYPTION_MODE_PSK, Encryption::SharedKey);
SAME_FIELD(ncclConfig_t, splitShare, Config, splitShare);
SAME_FIELD(ncclConfig_t, trafficClass, Config, trafficClass);
SAME_FIELD(ncclConfig_t, collnetEnable, Config, collnetEnable);
SAME_FIELD(ncclConfig_t, CTAPolicy, Config, blockPolicy);
SAME_FIELD(ncclConfig_t, shrinkShare, Config, shrinkShare);
SAME_FIELD(ncclConfig_t, nvlsCTAs, Config, nvlsBlocks);
SAME_FIELD(ncclConfig_t, nChannelsPerNetPeer, Config, channelsPerNetPeer);
SAME_FIELD(ncclConfig_t, nvlinkCentricSched, Config, nvlinkCentricSched);
SAME_FIELD(ncclConfig_t, graphUsageMode, Config, graphUsageMode);
SAME_FIELD(ncclConfig_t, numRmaCtx, Config, rmaContexts);
SAME_FIELD(ncclConfig_t, maxP2pPeers, Config, maxP2pPeers);
SAME_FIELD(ncclConfig_t, graphStreamOrdering, Config, graphStreamOrdering);
SAME_FIELD(ncclConfig_t, launchOrderImplicit, Config, launchOrderImplicit);
SAME_FIELD(ncclConfig_t, numRmaSig, Config, rmaSignals);
SAME_FIELD(ncclConfig_t, rmaEagerInit, Config, rmaEagerInit);
SAME_FIELD(ncclConfig_t, hostCftMode, Config, hostCftMode);
SAME_FIELD(ncclConfig_t, nvlsHostMode, Config, nvlsHostMode);
SAME_FIELD(ncclCollConfig_t, launchCompletionEvent, CallConfig, launched);
SAME_FIELD(ncclEncryptionConfig_t, mode, EncryptionConfig, mode);
SAME_FIELD(ncclCommProperties_t, rank, Properties, rank);
SAME_FIELD(ncclCommProperties_t, nRanks, Properties, ranks);
SAME_FIELD(ncclCommProperties_t, cudaDev, Properties, device);
SAME_FIELD(ncclCommProperties_t, nvmlDev, Properties, nvmlDevice);
SAME_FIELD(ncclCommProperties_t, deviceApiSupport, Properties, hasDeviceApi);
SAME_FIELD(ncclCommProperties_t, nLsaTeams, Properties, loadStoreTeams);
SAME_FIELD(ncclCommProperties_t, commHash, Properties, hash);
SAME_FIELD(ncclTeam_t, nRanks, RankSet, size);
SAME_FIELD(ncclTeam_t, rank, RankSet, rank);
SAME_FIELD(ncclTeam_t, stride, RankSet, stride);
#endif
