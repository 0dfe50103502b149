#pragma once

// The values and layouts that programs built with NCCL's header expect. tests/frontends/test_nccl.py compares them.

#include <array>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <weft/vendor.hpp>

namespace weft::nccl {

/// 2.32.3, whose functions these are. Clients refuse a library older than their header, and accept a newer one.
inline constexpr int kVersion = 23203;

enum class Result {
  Success,
  CudaError,
  SystemError,
  InternalError,
  InvalidArgument,
  InvalidUsage,
  RemoteError,
  InProgress,
  Timeout,
};

enum class Type {
  Int8,
  UInt8,
  Int32,
  UInt32,
  Int64,
  UInt64,
  Float16,
  Float32,
  Float64,
  BFloat16,
  Float8E4M3,
  Float8E5M2,
};

/// Values from `FirstCreated` on are pre-multiplied sums.
enum class Op { Sum, Product, Max, Min, Average, FirstCreated };

enum class Residence { Device, Host };
enum class Statistic { SuspendableBytes, IsSuspended, PersistentBytes, TotalBytes };
enum class Encryption { None, SharedKey };

inline constexpr int kUnset = INT_MIN;
inline constexpr int kNoColor = -1;
inline constexpr int kShrinkAbort = 1;
inline constexpr int kSuspendMemory = 1;
inline constexpr float kNoEstimate = -1;
inline constexpr unsigned kMagic = 0xcafebeef;
inline constexpr unsigned kSimulationMagic = 0x74685283;

class Communicator;
struct Parameter;
using Comm = Communicator*;
using Event = detail::EventObject*;

struct Id {
  std::array<uint8_t, 128> bytes;
};

/// The start of each structure below. They grow with NCCL's versions, and are declared only as far as Weft uses them.
struct Header {
  size_t size;
  unsigned magic;
  unsigned version;
};

struct Config {
  Header header{sizeof(Config), kMagic, kVersion};
  int blocking = kUnset;
  int clusterSize = kUnset;
  int minBlocks = kUnset;
  int maxBlocks = kUnset;
  const char* netName = nullptr;
  int splitShare = kUnset;
  int trafficClass = kUnset;
  const char* name = nullptr;
  int collnetEnable = kUnset;
  int blockPolicy = kUnset;
  int shrinkShare = kUnset;
  int nvlsBlocks = kUnset;
  int channelsPerNetPeer = kUnset;
  int nvlinkCentricSched = kUnset;
  int graphUsageMode = kUnset;
  int rmaContexts = kUnset;
  int maxP2pPeers = kUnset;
  int graphStreamOrdering = kUnset;
  int launchOrderImplicit = kUnset;
  int rmaSignals = kUnset;
  int rmaEagerInit = kUnset;
  int hostCftMode = kUnset;
  int nvlsHostMode = kUnset;
};

struct CallConfig {
  Header header{sizeof(CallConfig), kMagic, kVersion};
  std::array<uint64_t, 6> hints{};
  Event launched = nullptr;
};

struct Simulation {
  Header header{sizeof(Simulation), kSimulationMagic, kVersion};
  float estimatedTime = kNoEstimate;
};

struct EncryptionConfig {
  Header header{sizeof(EncryptionConfig), kMagic, kVersion};
  Encryption mode = Encryption::None;
};

struct Properties {
  Header header{sizeof(Properties), kMagic, kVersion};
  int rank = 0;
  int ranks = 0;
  int device = 0;
  int nvmlDevice = 0;
  bool hasDeviceApi = false;
  bool hasMulticast = false;
  int networkType = 0;
  int loadStoreTeams = 0;
  bool hasOneSidedCalls = false;
  int railNetworkType = 0;
  uint64_t hash = 0;
};

/// Evenly spaced ranks of a communicator, and the caller's place among them.
struct RankSet {
  int size;
  int rank;
  int stride;
};

}  // namespace weft::nccl
