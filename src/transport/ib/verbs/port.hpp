#pragma once

#include <weft/ib_config.hpp>

#include "base/serialization.hpp"
#include "memory/memory_key.hpp"
#include "platform/peer_level.hpp"
#include "transport/ib/verbs/nic.hpp"

namespace weft::detail::ib {

inline constexpr size_t kMaxRails = 8;

/// What the ends of a connection tell each other about a NIC.
struct PortAddress {
  uint64_t nic;  ///< Names the protection domain, for which keys hold.
  std::array<uint8_t, 16> gid;
  uint32_t maxMessage;
  uint16_t lid;
  uint8_t mtu;  ///< An `ibv_mtu`.
  uint8_t isEthernet;
  uint8_t needsRouteHeader;
  uint8_t hasAtomics;
  uint8_t maxReadsAsked;  ///< Reads and atomics that may be in flight from one of its queue pairs, and to one.
  uint8_t maxReadsServed;
  uint16_t index;          ///< Among the host's NICs.
  uint16_t pkey;           ///< On InfiniBand: the partition, with the top bit set for a full member; 0 if unknown.
  uint16_t fallbackPkey;   ///< For a peer that `pkey` cannot talk to: the table's first, unless there is no choice.
  uint16_t avoidsAtomics;  ///< Its endpoint has asked for the mode `HostNoAtomic`.
  uint32_t unused = 0;
};

using Mode = IbConfig::Mode;

/// In the order of `WEFT_IB_GPU_DIRECT`'s choices.
enum class GpuDirect { Auto, DmaBuf, PeerMemory, Off };

/// In the order of `WEFT_IB_COMPLETION_QUEUE`'s choices.
enum class QueuePlace { Auto, Gpu, Host };

/// An endpoint's configuration and the settings, checked.
struct Options {
  explicit Options(const IbConfig& given);

  IbConfig config;  ///< Its mode is `Default` only if nobody has chosen one.
  std::optional<int> stripes;
  int queuePairs;
  uint8_t serviceLevel;
  uint8_t trafficClass;
  uint8_t timeout;
  uint8_t retries;
  std::optional<int> pkeyIndex;
  std::optional<int> railBits;
  /// NCCL's variable for the GID holds only on RoCE, so job scripts carry it to InfiniBand clusters too.
  bool isGidOnlyForRoce;
  GpuDirect gpuDirect;
  PeerLevel gpuDirectLevel;  ///< `NvLink` is nearer than any NIC.
  bool mayUseGdrCopy;
  bool mayRelaxOrdering;

  // For the mode `Device`.
  bool isDynamic;
  uint32_t depth;
  bool sendsFromGpu;
  QueuePlace completionQueue;
  bool mapsDoorbell;
};

/// An active port of a NIC, with the GID that it sends from.
struct Port {
  /// The NIC is the host's with that index. Throws an error that says what to change if it has no such port.
  static Port open(uint32_t index, const std::string& name, const Options& options);

  /// Such as "mlx5_0 port 1".
  std::string describe() const;
  const char* linkLayer() const { return address.isEthernet != 0 ? "RoCE" : "InfiniBand"; }
  /// The failure, after what is known to be wrong with this port.
  std::string explain(const Failure& failure) const;
  uint16_t pkeyIndexToward(const PortAddress& remote) const;
  ibv_ah_attr routeTo(const PortAddress& remote) const;
  /// Whether the two share a fabric, and on RoCE an IP subnet. If not, only a router could join them.
  bool isOnRailOf(const PortAddress& remote) const;

  std::shared_ptr<Nic> nic;
  Options options;
  uint8_t number = 0;
  uint8_t gidIndex = 0;
  uint16_t pkeyIndex = 0;
  uint16_t fallbackPkeyIndex = 0;
  int gigabits = 0;  ///< Each second; 0 if it does not say.
  int railBits = 0;  ///< The leading bits of its GID that all on its rail have.
  PortAddress address{};
};

/// Whether packets can go from one to the other, as far as their addresses tell.
bool shareFabric(const PortAddress& one, const PortAddress& other);
/// For two InfiniBand ports.
bool sharePartition(const PortAddress& one, const PortAddress& other);

}  // namespace weft::detail::ib
