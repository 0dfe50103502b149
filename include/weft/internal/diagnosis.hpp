#pragma once

// What `weft doctor` asks of the library. Nothing here is for other programs; they can read the command's JSON.

#include <map>
#include <optional>
#include <string>
#include <vector>
#include <weft/team.hpp>

namespace weft::detail {

struct SettingsReview {
  /// The variables that Weft reads and that are set. A secret's value is left out.
  std::map<std::string, std::string> given;
  /// The errors that a job would get.
  std::vector<std::string> errors;
  /// Variables that look like Weft's and are not, each with the setting that it resembles, if there is one.
  std::map<std::string, std::string> unknown;
  /// NCCL's variables that are set and have no effect, each with the reason.
  std::map<std::string, std::string> ignored;
  /// What could not be read of NCCL's configuration files.
  std::vector<std::string> unreadable;
};

WEFT_API SettingsReview reviewSettings();
/// Whether `WEFT_TRACE` names a file.
WEFT_API bool isTraced();

/// A NUMA node is -1 where the host does not say.
struct Inventory {
  struct GpuItem {
    std::string name;
    std::string uuid;
    std::string pciAddress;
    int numaNode;
    std::optional<bool> hasMps;  ///< Empty if the driver does not say.
    std::string nearestNic;      ///< Empty if none can be used.
    std::vector<int> peers;      ///< The other GPUs whose memory it can reach.
  };

  struct NicItem {
    std::string name;
    int numaNode;
    bool isAllowed;     ///< By the settings.
    std::string port;   ///< The one that would be used; empty if there is none.
    std::string error;  ///< Why an allowed NIC has none.
  };

  struct InterfaceItem {
    std::string name;
    bool isUp;
    bool isChosen;  ///< For other hosts.
    std::vector<std::string> addresses;
  };

  std::string host;
  std::vector<GpuItem> gpus;
  std::string whyNoGpu;
  std::vector<NicItem> nics;
  std::string whyNoNic;
  std::vector<InterfaceItem> interfaces;
};

/// What this process can use of its host. It sends nothing.
WEFT_API Inventory takeInventory();

/// In cores: the tightest CPU quota of this process's cgroup and those above it.
WEFT_API std::optional<double> findCoreQuota();

/// One NIC's part in what a team on some device would choose.
struct NicChoice {
  std::string name;
  bool isChosen;
  int gigabits;  ///< 0 if no port works.
  bool usesGpuDirect;
  std::string reason;
  std::string advice;  ///< What to change for a faster route; empty if nothing.
};

/// The best first. It makes a context on that GPU, to try GPUDirect. Throws if the chosen NIC cannot be opened.
WEFT_API std::vector<NicChoice> explainNics(Device device);

/// This process's place among the ranks that `Team::fromEnvironment` would join up.
struct LaunchedRank {
  int rank;
  int ranks;
  uint64_t host;  ///< The same for ranks that count as being on one.
};

WEFT_API LaunchedRank findLaunchedRank();

/// How a team's data goes between two of its ranks. Both ends come to the same answer.
struct PairTransport {
  enum class Kind { SharedMemory, CudaIpc, HostMemory, UnixSocket, Tcp, Rdma };

  Kind kind;
  std::string reason;
  /// What would give them the faster way that they miss; empty if they miss none, or were told to.
  std::string remedy{};
  /// The same where they were told to, or where it speeds up only the heap and channels.
  std::string advice{};
};

WEFT_API PairTransport transportTo(const Team& team, int peer);
/// Whether this rank of a CPU team and those that share its memory can use cross-memory attach.
WEFT_API bool usesCrossMemoryAttach(const Team& team);
/// Copies between the host's memory and that of the team's device, and waits for it.
WEFT_API void copyForTeam(const Team& team, void* to, const void* from, size_t bytes);

}  // namespace weft::detail
