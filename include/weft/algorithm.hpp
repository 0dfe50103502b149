#pragma once

// How a collective is carried out. Weft's own algorithms implement this interface too. See docs/algorithms.md.

#include <functional>
#include <memory>
#include <string_view>
#include <weft/device/atomic_access.hpp>
#include <weft/device/pipe.hpp>
#include <weft/device/team/device_team.hpp>
#include <weft/errors.hpp>
#include <weft/team_call.hpp>

namespace weft {

/// What the choice of an algorithm may depend on, besides the call. It is the same on all ranks of an island.
struct TeamShape {
  /// How an island's ranks reach each other's scratch.
  enum class Link {
    SameGpu,     ///< All of them share one GPU, and map each other's memory.
    PeerAccess,  ///< They map each other's memory, on several GPUs or on the CPU.
    HostMemory,  ///< Their GPUs do not all map each other, so the scratch lies in shared host memory.
  };

  int ranks;  ///< Of the island.
  bool onGpu;
  uint32_t maxBlocks;
  int islands = 1;
  /// The most blocks of a send or a receive, which waits for its peer with all of them.
  uint32_t maxMessageBlocks = UINT32_MAX;
  /// Before a kernel of more blocks, a gate of one warp waits for the peers, which takes 2 to 3 µs.
  uint32_t maxUngatedBlocks = UINT32_MAX;
  bool isOnlyForMessages = false;
  Link link = Link::PeerAccess;
};

/// A call whose arguments are sound. A buffer that this rank does not use is null and empty.
struct CheckedCall {
  Collective collective{};
  const char* in = nullptr;
  char* out = nullptr;
  uint64_t bytes = 0;  ///< Those of `count` elements.
  int root = 0;
  uint64_t inBytes = 0;
  uint64_t outBytes = 0;
  DataType type{};
  ReduceOp op{};
  Stream stream = nullptr;
  std::optional<Scalar> scalar{};
  uint32_t parameter = 0;
  /// The caller's; for `Send` and `AllToAllV`, their `Transfers`.
  const void* arguments = nullptr;
  /// Equal on all ranks that make the same call.
  uint64_t signature = 0;
  detail::Rule rule{};
  detail::Overlap overlap{};  ///< Of a step, which then launches one kernel.
};

/// A send or a receive.
struct Transfer {
  int peer;  ///< In the team.
  bool sends;
  char* data;
  uint64_t bytes;
  const char* addend = nullptr;  ///< Unless it is null, what is received is reduced with this.
  /// The signatures of the sender's call and of this rank's, or 0 for that of the collective.
  uint64_t signature = 0;
  uint64_t ownCall = 0;
  /// Where two partial results are reduced, how many ranks have gone into them. Else the call's rule holds.
  detail::Coverage coverage{};
};

/// Messages that travel at once. A send may wait for its receive. Those of a rank with itself pair up.
struct Transfers {
  std::vector<Transfer> list;
  detail::PipeKind kind = detail::PipeKind::Collective;
  /// Nothing is received before all has been sent, which must fit in the pipes. So the two may be in one place.
  bool sendsFirst = false;
};

/// Memory that each rank has once for each team, and that its island maps. Algorithms that give one name share it.
struct Workspace {
  std::string_view name;  ///< It must outlive the teams, as a literal does.
  size_t bytes;
};

struct Grid {
  /// A call this large hardly notices the time that a gate takes.
  static constexpr uint64_t kLeastGatedBytes = 32 << 20;
  /// So few blocks hold little more of the GPU than a gate does, and never get one.
  static constexpr uint32_t kMostBlocksWithoutGate = 2;

  /// `limit` if that is at least half of `blocks`, and else `blocks`. A short call loses less time with those fewer
  /// blocks than with one more kernel, such as a gate.
  static constexpr uint32_t cutIfNear(uint32_t blocks, uint32_t limit) {
    return blocks > limit && blocks - limit <= limit ? limit : blocks;
  }

  uint32_t blocks;
  uint32_t threads;
  /// False for a `LocalKernel`, which only some ranks of the island run.
  bool beginsEpoch = true;
  /// One warp first waits for the peers. The team also decides that by itself, for a large call or many blocks.
  bool isGated = false;
};

/// Reads the plain memory of a CPU island's members by cross-memory attach, which takes one copy where the scratch
/// takes two. A rank exposes a buffer until its readers have said that they are done, or until it sets their abort
/// flags.
class SingleCopyReader {
 public:
  virtual ~SingleCopyReader() = default;
  /// Whether the system calls pay for a part this long. All members get the same answer.
  virtual bool suits(uint64_t bytes) const = 0;
  virtual bool canExpose(const void* memory) const = 0;
  /// False if the bytes are of no use. Then this rank's abort flag is set.
  virtual bool read(const detail::TeamView& team, int peer, char* to, const char* from, uint64_t bytes) const = 0;
};

/// What a team does for its algorithms. Each kernel is ordered in the call's stream behind the team's earlier ones, can
/// be captured, and poisons the call's output on a fault. On the CPU it runs at once. Once the team is known to have a
/// fault, no kernel is launched.
class Launcher {
 public:
  virtual ~Launcher() = default;

  /// Runs `body(team)`, with a `DeviceTeam&`, in each thread of so many blocks of each rank. That number must be the
  /// same on all of them, and is cut to the team's budget, and from 4 on to an even number. `body` is copied as plain
  /// bytes.
  template <class Body>
  void launch(const CheckedCall& call, const Body& body, uint32_t blocks, const Workspace& workspace = {}) {
    static_assert(std::is_trivially_copyable_v<Body> && sizeof(Body) <= 3072,
                  "a kernel's arguments take at most 4 KiB");
    using Kernel = detail::DeviceTeamKernel<Body>;
    // With the kernel's number in its call, a rank that launches fewer cannot pair them with a later call's.
    const uint64_t parameters =
        uint64_t{static_cast<uint32_t>(call.root)} << 40U | uint64_t{kernelsOfCall_} << 32U | call.parameter;
    const Kernel kernel{body, placementOf(call.in, call.inBytes), workspace.bytes > 0 ? offsetOf(workspace) : 0,
                        parameters};
    ++kernelsOfCall_;
    if (!shape().onGpu) return launchOnCpu<detail::NoMath>(call, kernel);
    blocks = static_cast<uint32_t>(detail::inPairs(detail::smaller(blocks, shape().maxBlocks)));
    launchOnGpu(call, {detail::larger(blocks, 1U), Kernel::kThreads}, detail::gpuKernelOf<Kernel>(), &kernel);
  }

  virtual const TeamShape& shape() const = 0;
  /// These two carry out a step of the call by the algorithm that the team chooses for it. A step keeps the call's
  /// stream and signature; the team works out its `inBytes`, `outBytes` and `rule`, but does not check its buffers.
  virtual void run(const CheckedCall& step) = 0;
  virtual void runInIsland(const CheckedCall& step) = 0;

  // The rest is for kernels that are written on the parts of `DeviceTeam`, in <weft/device/team/>.

  /// In the team, and the island of each of its ranks. Islands are numbered in the order of their lowest ranks.
  virtual int rank() const = 0;
  virtual const std::vector<int>& islandOfRanks() const = 0;
  virtual const detail::TeamView& view() const = 0;
  /// Where a workspace lies in each rank's scratch. Throws unless an algorithm has asked for it.
  virtual uint64_t offsetOf(const Workspace& workspace) const = 0;
  /// Memory of this rank alone, with the content at its start. It lasts as long as the team's kernels may run.
  virtual char* allocate(size_t bytes, const void* content, size_t contentBytes) = 0;
  /// Its window is 0 unless the range is registered.
  virtual detail::Placement placementOf(const char* input, uint64_t bytes) const = 0;
  /// With a rank of another island, for a message of `bytes`. It never waits for the peer.
  virtual detail::Pipe networkPipe(int peer, bool sends, detail::PipeKind kind, uint64_t bytes) = 0;
  /// Tells one capture of a graph from another, and is 0 for a stream that is not being captured.
  virtual uint64_t captureOf(Stream stream) const = 0;

  /// Loading a kernel waits for those that are running, which may be waiting for this rank. So `Algorithm::prepare`
  /// loads them, unless they are in a file of the program, all of which the team loads by itself.
  virtual void load(detail::GpuKernel kernel) = 0;
  virtual void launchOnGpu(const CheckedCall& call, Grid grid, detail::GpuKernel kernel, const void* body) = 0;

  template <class Math, class Body>
  void launchOnCpu(const CheckedCall& call, const Body& body) {
    const auto invoke = [](const detail::TeamView& team, const detail::KernelCall& arguments, const void* erased) {
      return (*static_cast<const Body*>(erased))(team, arguments, Math(team, arguments));
    };
    runOnCpu(call, invoke, &body);
  }
  // On the CPU a kernel's own thread moves the network's data. It runs `wait` within `driveNetwork`, and calls
  // `advanceNetwork` as it polls. False on a fault.
  virtual bool driveNetwork(const Transfers& transfers, const std::function<bool()>& wait) = 0;
  virtual void advanceNetwork() = 0;
  virtual const SingleCopyReader& singleCopyReader() const = 0;

 protected:
  using CpuKernel = bool (*)(const detail::TeamView& team, const detail::KernelCall& call, const void* body);
  virtual void runOnCpu(const CheckedCall& call, CpuKernel kernel, const void* body) = 0;

  uint8_t kernelsOfCall_ = 0;  ///< From `launch`. It wraps round.
};

/// Each team has an instance of its own. One thread uses it at a time, except that a CPU team with independent messages
/// launches those of different peers and directions at once.
class WEFT_API Algorithm {
 public:
  struct Traits {
    /// What `WEFT_ALGORITHM`, tuning tables and traces call it: up to 32 lower-case letters, digits, `-` and `_`.
    std::string name;
    std::vector<Collective> collectives;
    /// Else it serves only teams of one island, and steps within an island.
    bool spansIslands = false;
    /// Whether it multiplies by a call's scalar. If not, a call that has one is refused.
    bool appliesScalar = false;
  };

  enum class Support {
    None,
    OnRequest,  ///< Only where `WEFT_ALGORITHM` or a tuning table names it.
    ByDefault,  ///< Also where neither does, unless one that was registered later says the same.
  };

  explicit Algorithm(Traits traits) : traits_(std::move(traits)) {}
  virtual ~Algorithm() = default;
  const Traits& traits() const { return traits_; }

  /// All ranks must come to the same answer. So of the call it may use only the collective, `bytes`, the type, the
  /// operation, the root, the parameter and the hidden size of an `RmsNorm`.
  virtual Support supports(const TeamShape& /*shape*/, const CheckedCall& /*call*/) const { return Support::ByDefault; }
  virtual std::vector<Workspace> workspaces(bool /*onGpu*/) const { return {}; }
  /// Once, as the team forms. It must launch nothing.
  virtual void prepare(Launcher& /*launcher*/) {}
  /// It must launch a kernel or run a step. An exception rejects the call, or is a fault of the team if a kernel has
  /// been launched or the caller has gone on.
  virtual void launch(Launcher& launcher, const CheckedCall& call) = 0;

 private:
  Traits traits_;
};

// All ranks of a team register the same things in the same order, before it forms. Any thread may do so.

/// There is room for 490. The name has up to 32 letters, digits, `-` and `_`.
WEFT_API Collective registerCollective(const CollectiveInfo& info);

using AlgorithmFactory = std::function<std::unique_ptr<Algorithm>()>;
WEFT_API void registerAlgorithm(const AlgorithmFactory& make);
template <class Derived>
void registerAlgorithm() {
  registerAlgorithm([] { return std::make_unique<Derived>(); });
}

/// Those for a collective, each once, and the latest first.
WEFT_API std::vector<std::string> algorithmNames(Collective collective);

}  // namespace weft
