#pragma once

// Weft's own environment variables. Values may have spaces around them, and words may be in any case. They are read
// when an object is made, on the caller's thread. nccl_settings.hpp has those of NCCL that stand in for some.

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/deadline.hpp"

namespace weft::detail {

struct Setting {
  std::string_view name;  ///< Without the prefix `WEFT_`.
  std::string_view fallback;
  std::string_view choices;  ///< Separated by ", "; empty if the value is not one of a few words.
  std::string_view meaning;
  bool sharedWithMscclpp = false;  ///< Also read with the prefix `MSCCLPP_`.

  /// The value, else the fallback, which may be empty.
  std::string string() const;
  /// The name under which that value was given.
  std::string variable() const;
  bool flag() const;
  /// Empty for `none` and the words for off. The words for on are rejected.
  std::string path() const;
  /// The value's position among `choices`.
  int choice() const;
  Duration seconds() const;
  std::optional<int> integer() const;
  std::optional<int> integerIn(int lowest, int highest) const;

  [[noreturn]] void reject(std::string_view expected) const;
};

/// A whole number that makes up all of `value`.
std::optional<int> parseInteger(std::string_view value);

namespace settings {

inline constexpr Setting kTimeout{"TIMEOUT", "600", "", "Seconds that a wait may last before it becomes a fault."};
inline constexpr Setting kHeartbeatTimeout{"HEARTBEAT_TIMEOUT", "30", "",
                                           "Seconds of silence after which a peer counts as frozen or cut off."};
inline constexpr Setting kLogLevel{"LOG_LEVEL", "warn", "debug, info, warn, error, none", "What is logged.", true};
inline constexpr Setting kLogFile{"LOG_FILE", "", "", "A file to append the log to, instead of standard error.", true};
inline constexpr Setting kSecret{"SECRET", "", "",
                                 "The [key](cluster.md#secrets) of jobs that meet at an address or through PyTorch's "
                                 "store. Unset, it is `weft/secret` in `XDG_CONFIG_HOME` or `~/.config`."};
inline constexpr Setting kCommId{
    "COMM_ID", "", "",
    "Rank 0's `ip:port` or `interface:ip:port`. Ranks that each make their own id, or that "
    "a launcher started, then meet there.",
    true};
inline constexpr Setting kSocketInterface{
    "SOCKET_IFNAME", "", "",
    "The network interface for other hosts: a comma-separated list of prefixes. A leading `=` asks for exact names, "
    "and a leading `^` excludes the list.",
    true};
inline constexpr Setting kSocketFamily{"SOCKET_FAMILY", "any", "any, AF_INET, AF_INET6",
                                       "The address family on that interface.", true};
inline constexpr Setting kHostId{"HOSTID", "", "",
                                 "Takes the place of the host's name. Ranks count as being on one host if they have "
                                 "the same name, kernel and network namespace.",
                                 true};
inline constexpr Setting kCrossMemoryAttach{
    "CROSS_MEMORY_ATTACH", "on", "",
    "Whether transfers with a peer's unmapped host memory may use `process_vm_writev` and `process_vm_readv`. If not, "
    "they go through a socket, or a team's scratch."};
inline constexpr Setting kTcpStreams{"TCP_STREAMS", "", "",
                                     "The most sockets, from 1 to 8, over which a TCP connection spreads a large "
                                     "transfer. Unset, it is one for every four cores, up to 4."};
inline constexpr Setting kProxyBypass{
    "PROXY_BYPASS", "on", "",
    "Whether a port channel does small transfers and signals itself, where it can "
    "reach the peer's memory and the proxy has nothing of its connection left to do."};
inline constexpr Setting kHcaDevices{
    "HCA_DEVICES", "", "",
    "The InfiniBand NICs that `IB0`, `IB1` and so on stand for: a comma-separated list of names.", true};
inline constexpr Setting kVerbsMode{"IBV_MODE", "default", "default, host, host-no-atomic, device",
                                    "The InfiniBand mode of endpoints that name none.", true};
inline constexpr Setting kVerbsLibrary{"IBV_SO", "libibverbs.so.1", "", "The verbs library. It is loaded once.", true};
inline constexpr Setting kIbDisable{"IB_DISABLE", "off", "", "Keeps `Transport::Auto` from choosing InfiniBand."};
inline constexpr Setting kIbGidIndex{
    "IB_GID_INDEX", "", "",
    "The GID of endpoints that name none. Unset, it is a routable RoCE v2 entry, or 0 on InfiniBand.", true};
inline constexpr Setting kIbServiceLevel{"IB_SERVICE_LEVEL", "0", "", "The service level of packets, from 0 to 15."};
inline constexpr Setting kIbTrafficClass{"IB_TRAFFIC_CLASS", "0", "",
                                         "The traffic class of RoCE packets, from 0 to 255."};
inline constexpr Setting kIbTimeout{"IB_TIMEOUT", "20", "",
                                    "From 1 to 31. A NIC waits 4.096 µs times 2 to this power for an answer."};
inline constexpr Setting kIbRetries{"IB_RETRIES", "7", "", "How often, from 0 to 7, a NIC then tries again."};
inline constexpr Setting kIbPkeyIndex{
    "IB_PKEY_INDEX", "", "",
    "The partition key's index in the port's table. Unset, it is the first of which the port is a full member."};
inline constexpr Setting kIbRailBits{
    "IB_RAIL_BITS", "", "",
    "How many leading bits of their IP addresses the RoCE NICs of one rail share. Unset, it is the interface's prefix "
    "length. 0 says that all rails reach each other."};
inline constexpr Setting kIbStripes{"IB_STRIPES", "", "",
                                    "The most NICs, from 1 to 8, over which the host spreads a large transfer or a "
                                    "collective's messages. Unset, `Transport::Auto` takes the ports of one card."};
inline constexpr Setting kIbQueuePairs{
    "IB_QUEUE_PAIRS", "2", "",
    "The queue pairs on each NIC, from 1 to 8, over which a GPU team spreads its messages to one peer."};
inline constexpr Setting kIbRelaxedOrdering{"IB_RELAXED_ORDERING", "on", "",
                                            "Whether a NIC may use PCIe relaxed ordering for data."};
inline constexpr Setting kIbGpuDirect{
    "IB_GPU_DIRECT", "auto", "auto, dma-buf, peer-memory, off",
    "How a NIC may reach GPU memory. What it cannot reach is staged through the host."};
inline constexpr Setting kIbGpuDirectLevel{
    "IB_GPU_DIRECT_LEVEL", "PXB", "LOC, PIX, PXB, PHB, SYS",
    "How far from its NIC a GPU may be for a team's messages to go straight to its memory: never, under one PCI "
    "switch, under several, on one NUMA node, or anywhere."};
inline constexpr Setting kDisableGdrCopy{"FORCE_DISABLE_GDR", "off", "", "Keeps GDRCopy from being used.", true};
inline constexpr Setting kIbConnection{"IB_CONNECTION", "reliable", "reliable, dynamic",
                                       "The kind of connection that devices post to."};
inline constexpr Setting kIbQueueDepth{
    "IB_QUEUE_DEPTH", "1024", "",
    "The entries in each queue that devices post to: a power of two from 256 (512 on AMD) to 16,384."};
inline constexpr Setting kIbSendQueue{"IB_SEND_QUEUE", "gpu", "gpu, host",
                                      "Where a GPU's send queues lie, if they can."};
inline constexpr Setting kIbCompletionQueue{
    "IB_COMPLETION_QUEUE", "auto", "auto, gpu, host",
    "Where a GPU's completion queues lie. They can be in GPU memory only if the CPU can write to that, so on a "
    "discrete GPU `gpu` only brings a warning."};
inline constexpr Setting kIbDoorbell{
    "IB_DOORBELL", "device", "device, host",
    "Who rings the doorbell of a device's queue: the device if it can, or a thread of the host."};
inline constexpr Setting kAlgorithm{
    "ALGORITHM", "auto", "",
    "The [algorithm](algorithms.md) for the calls that it supports: `one-shot`, "
    "`two-shot`, `mirror`, `bulk`, `two-step`, or one that the program has registered. All ranks of a "
    "team need the same value."};
inline constexpr Setting kTuning{"TUNING", "", "",
                                 "The table that `weft tune` saved, or `none`. Unset, it is `weft/tuning` in "
                                 "`XDG_CONFIG_HOME` or `~/.config`, if that exists."};
inline constexpr Setting kTrace{
    "TRACE", "", "",
    "A file for a [trace](tracing.md) of all ranks' calls, which Perfetto opens, or `none`. A new job replaces it."};
inline constexpr Setting kOrderReplays{
    "ORDER_REPLAYS", "on", "",
    "Whether a team orders the replays of graphs with its other calls, through event nodes. Turn it off only if the "
    "program orders them itself, as it must for a graph that may have no such nodes."};
inline constexpr Setting kPeerMapping{
    "PEER_MAPPING", "on", "",
    "Whether a team's ranks on one host map each other's memory. If any says no, GPUs go through shared host "
    "memory, and CPUs use sockets. The requests of a heap then go through its proxy."};
inline constexpr Setting kSharedMemory{
    "SHARED_MEMORY", "on", "",
    "Whether a team's GPUs on one host go through [shared host memory](gpus.md#through-shared-host-memory) where they "
    "do not all map each other. If any rank says no, they use sockets."};
inline constexpr Setting kPeerLevel{
    "PEER_LEVEL", "SYS", "NVL, PIX, PXB, PHB, SYS",
    "How far apart two GPUs may be for their ranks to map each other's memory: on NVLink, under one PCI switch, under "
    "several, on one NUMA node, or anywhere."};
inline constexpr Setting kCpuVectors{"CPU_VECTORS", "avx512", "baseline, avx2, avx512",
                                     "The widest instructions that a CPU team may use, if the processor has them."};
inline constexpr Setting kRank{"RANK", "", "", "This process's rank, for `Team::fromEnvironment`. Set by `weft run`."};
inline constexpr Setting kRankCount{"NRANKS", "", "", "The number of ranks. Set by `weft run`."};
inline constexpr Setting kJob{"JOB", "", "", "A secret text that names the job on this host. Set by `weft run`."};

inline constexpr std::array kAll{&kTimeout,
                                 &kHeartbeatTimeout,
                                 &kLogLevel,
                                 &kLogFile,
                                 &kSecret,
                                 &kCommId,
                                 &kSocketInterface,
                                 &kSocketFamily,
                                 &kHostId,
                                 &kCrossMemoryAttach,
                                 &kTcpStreams,
                                 &kProxyBypass,
                                 &kHcaDevices,
                                 &kVerbsMode,
                                 &kVerbsLibrary,
                                 &kIbDisable,
                                 &kIbGidIndex,
                                 &kIbServiceLevel,
                                 &kIbTrafficClass,
                                 &kIbTimeout,
                                 &kIbRetries,
                                 &kIbPkeyIndex,
                                 &kIbRailBits,
                                 &kIbStripes,
                                 &kIbQueuePairs,
                                 &kIbRelaxedOrdering,
                                 &kIbGpuDirect,
                                 &kIbGpuDirectLevel,
                                 &kDisableGdrCopy,
                                 &kIbConnection,
                                 &kIbQueueDepth,
                                 &kIbSendQueue,
                                 &kIbCompletionQueue,
                                 &kIbDoorbell,
                                 &kAlgorithm,
                                 &kTuning,
                                 &kTrace,
                                 &kOrderReplays,
                                 &kPeerMapping,
                                 &kPeerLevel,
                                 &kSharedMemory,
                                 &kCpuVectors,
                                 &kRank,
                                 &kRankCount,
                                 &kJob};

/// The table of docs/settings.md.
std::string markdownTable();

}  // namespace settings

/// How long a wait without a limit lasts before the log names the late rank.
inline Duration timeUntilWarning() { return settings::kTimeout.seconds() / 10; }

/// For tests, while no other thread makes an object: sets what `WEFT_TIMEOUT` stands for while it is unset.
void setDefaultTimeout(std::string seconds);

/// A variable of the environment, trimmed; empty if it is unset.
std::string environment(const std::string& name);
/// Weft's folder among the user's configuration, which need not exist; empty if the user has no home.
std::string configFolder();

}  // namespace weft::detail
