#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>
#include <weft/bootstrap.hpp>
#include <weft/device_type.hpp>
#include <weft/errors.hpp>
#include <weft/handle.hpp>
#include <weft/rms_norm.hpp>
#include <weft/team_call.hpp>

namespace weft {

namespace detail {
class TeamState;
class Window;
}  // namespace detail

/// For a program without the toolkit's headers: a stream of high priority on that GPU, which does not wait for the
/// default stream. It lasts as long as the process.
WEFT_API Stream createStream(int gpu);

struct TeamOptions {
  /// The CPU, on a host without a GPU.
  Device device = DeviceType::GPU;
  /// How long a rank waits for another. Zero takes `WEFT_TIMEOUT`.
  std::chrono::milliseconds timeout{0};
  /// The most thread blocks that one call may use. Zero leaves it to Weft. The smallest budget among the ranks holds.
  int maxBlocks = 0;
  /// On a GPU, a call that fails keeps its stream from going on, so that no later work takes its output for a result.
  /// That lasts until this rank aborts, shrinks or drops the team. If it does none of these within a minute, the
  /// process ends with the reason.
  bool holdsStreamOnFault = false;
  /// A rank that is alive is never too late, and the log names it after a tenth of `timeout`. That then only limits
  /// ranks that wait for each other.
  bool waitsForLateRanks = false;
  /// A send or receive that is started alone is ordered only with the messages of its peer and direction, and runs
  /// beside all other calls. All ranks give the same value.
  bool hasIndependentMessages = false;
  /// It makes no collective call, and its scratch is then about a tenth as large. All ranks give the same value.
  bool isOnlyForMessages = false;
  /// For errors, the log, `weft status` and traces, which show up to 63 bytes. Without one it goes by its id.
  /// The team copies it.
  std::string_view name{};
};

/// Memory that the ranks of a team on one host have mapped from each other. Copies share it. Keep one until every
/// rank's calls on it, and replays of graphs that captured them, have finished.
class WEFT_API TeamBuffer : public detail::Handle<const detail::Window> {
 public:
  using Handle::Handle;

  void* data() const;
  size_t size() const;
};

struct SubmitOptions {
  /// If not, the calls start as `Team::allReduce` does: on the CPU they are over when `submit` returns, and on a GPU no
  /// event is recorded. The request is then empty.
  bool isAsync = true;
  /// A collective that is rejected counts, so that this rank's next one does not pair up with the peers' present one.
  /// Without that, a rank may correct its call and make it again, as on NCCL.
  bool countsRejection = true;
  /// For one send or receive of a CPU team with independent messages: it runs in this thread, while other threads may
  /// be calling the team. A peer and direction must have all its messages made so, and one at a time.
  bool isConcurrent = false;
};

/// Calls that have been submitted. Any thread may use it, and dropping it does not cancel them. An empty one is
/// complete.
class WEFT_API TeamRequest : public detail::Handle<const std::function<bool()>> {
 public:
  using Handle::Handle;

  /// Whether they have finished on this rank. Throws if they have failed; on a GPU, if the team has a fault.
  bool poll() const;
  /// The team's time limit bounds it.
  void wait() const;
};

/// Ranks that call collectives together, each in the same order. Copies share the team. One thread at a time may call
/// a team; different teams are independent. Keep it until replays of graphs that captured it are over.
///
/// On a GPU a call is ordered in its `stream`, returns at once and can be captured in a graph. Calls and replays run in
/// the order in which they were started, whatever their streams. On the CPU it returns when it is done. Buffers have
/// any alignment. An input and an output are disjoint, or in place: the smaller is this rank's part of the larger. One
/// that a rank does not use may be null.
///
/// After a fault (a peer died, a wait timed out, the ranks made different calls) the output of that call and of every
/// later one is all ones, which is NaN in each floating-point type, and host calls throw. On a GPU such a call still
/// writes its output in its stream, so the output must last until then.
class WEFT_API Team : public detail::Handle<detail::TeamState> {
 public:
  /// Collective. The ranks that `weft run`, `mpirun`, `srun` or `torchrun` started, or a team of one for a process that
  /// runs alone. Unless `options` names a GPU or the thread has one already, the n-th rank on a host takes GPU n,
  /// modulo their number. The team's GPU becomes the current device.
  static Team fromEnvironment(TeamOptions options = {});

  /// A newcomer's side of `grow`. `rank` is from the old size to `size` - 1. It waits as long as `options` allow.
  static Team join(const UniqueId& id, int rank, int size, TeamOptions options = {});

  /// An empty handle, whose other methods throw.
  Team() = default;
  /// Collective. The team uses `bootstrap` only within this call.
  explicit Team(const std::shared_ptr<Bootstrap>& bootstrap, TeamOptions options = {});
  explicit Team(Handle handle) : Handle(std::move(handle)) {}

  /// False if it is empty.
  explicit operator bool() const { return hasState(); }
  int rank() const;
  int size() const;
  const Device& device() const;
  /// The same on all ranks, and different for each team.
  uint64_t id() const;
  const std::string& name() const;
  /// As errors name it: "rank 3 (process 1234 on node7)", with its number in the job.
  std::string describeRank(int rank) const;
  /// The team's own, for the program's small messages with tags from 1 to 32766, and for forming another team of these
  /// ranks. A fault of the team ends its waits. Any thread may send and receive on it.
  std::shared_ptr<TcpBootstrap> bootstrap() const;

  /// Any thread may call these two. A new limit applies to the calls that are under way too.
  std::chrono::milliseconds timeout() const;
  void setTimeout(std::chrono::milliseconds limit);

  /// Throws the team's first fault, if there is one. Any thread may call it.
  void check() const;
  /// The rank that was lost or late, if the fault is about one, and else -1.
  int culprit() const;

  /// Starts calls as a `batch` does, and returns at once. On the CPU a thread of the team's runs them. Their buffers
  /// and `arguments` must last until they have finished. In a capture the request is empty. The methods that follow
  /// submit one call each.
  TeamRequest submit(const TeamCall* calls, size_t count, SubmitOptions options = {});
  TeamRequest submit(const std::vector<TeamCall>& calls, SubmitOptions options = {}) {
    return submit(calls.data(), calls.size(), options);
  }
  /// A request for all that the stream has now. It is empty on the CPU, and in a capture.
  TeamRequest mark(Stream stream) const;
  /// Throws what `submit` would reject them for, and does nothing else.
  void validate(const std::vector<TeamCall>& calls, bool allowsOverlap = false) const;
  /// The name of the algorithm that would carry it out. It does not look at the buffers.
  std::string algorithmFor(const TeamCall& call) const;

  // Reductions go in a fixed order, and give the same bits in each of these three.

  /// Gives every rank the reduction of `count` elements.
  void allReduce(const void* in, void* out, size_t count, DataType type, ReduceOp op = ReduceOp::Sum,
                 Stream stream = {});
  /// `in` has `count` elements for each rank, and rank r gets the reduction of the r-th of those parts.
  void reduceScatter(const void* in, void* out, size_t count, DataType type, ReduceOp op = ReduceOp::Sum,
                     Stream stream = {});
  void reduce(const void* in, void* out, size_t count, DataType type, ReduceOp op, int root, Stream stream = {});

  /// Sums `tokens` rows as `allReduce` does, adds the residual, and leaves the RMSNorm of each row in `out`. A row has
  /// the same bits in any batch and on any device. `type` is `Float16`, `BFloat16` or `Float32`.
  void allReduceRmsNorm(const void* in, void* out, size_t tokens, DataType type, const RmsNorm& norm,
                        Stream stream = {});

  // In the next five, `count` is what one rank gives to one other. Larger buffers have that much for each rank.

  void allGather(const void* in, void* out, size_t count, DataType type, Stream stream = {});
  /// In place if `in` equals `out`.
  void allToAll(const void* in, void* out, size_t count, DataType type, Stream stream = {});
  void broadcast(const void* in, void* out, size_t count, DataType type, int root, Stream stream = {});
  void gather(const void* in, void* out, size_t count, DataType type, int root, Stream stream = {});
  void scatter(const void* in, void* out, size_t count, DataType type, int root, Stream stream = {});
  /// Sends `sent[r]` of `in` to rank r, and puts what comes from it at `received[r]` of `out`. Never in place.
  void allToAllV(const void* in, const std::vector<ElementRange>& sent, void* out,
                 const std::vector<ElementRange>& received, DataType type, Stream stream = {});
  /// No rank gets past it before all have come to it.
  void barrier(Stream stream = {});

  /// Only the two ranks take part. Their messages pair up in order, and must agree in count and type. A send may wait
  /// for its `recv`, so ranks that send to each other, or a rank that sends to itself, need a `batch`.
  void send(const void* in, size_t count, DataType type, int peer, Stream stream = {});
  void recv(void* out, size_t count, DataType type, int peer, Stream stream = {});
  /// Starts the calls that `calls` makes of this team as one: the collectives in their order, and then all sends and
  /// receives at once, whatever their order. What is received must overlap no other message. If `calls` throws, none
  /// is started. Batches may nest.
  void batch(const std::function<void()>& calls);

  /// Collective. Zeroed memory on which large calls copy nothing.
  TeamBuffer allocate(size_t bytes);
  /// Collective. The same for the caller's own memory, which must outlive the handle. Where a peer cannot map it,
  /// calls on it still work, as on any other memory.
  TeamBuffer registerBuffer(void* pointer, size_t bytes);

  /// Collective. Waits for the team's calls, and frees its GPU memory until `resume`. Meanwhile calls throw, and graphs
  /// that captured the team must not be replayed. They work again afterwards.
  void suspend();
  /// Collective. If it fails, as it may for lack of memory, all ranks throw and can call it again.
  void resume();
  /// The GPU memory that `suspend` frees.
  size_t suspendableBytes() const;

  /// Collective. An independent team of the ranks that give this `color`, in the order of their keys and then of their
  /// ranks here. A negative color gets an empty handle. It has this team's device, and unless given others its options,
  /// but not its name.
  Team split(int color, int key);
  Team split(int color, int key, TeamOptions options);
  /// The same among `ranks` alone, which are in rising order. The others make no call, and the team may have a fault.
  Team splitAmong(const std::vector<int>& ranks, int color, int key, TeamOptions options);
  /// Collective among the ranks that are left, once for each team, whether or not it has a fault. Returns a team of
  /// them, in their order. It leaves out ranks that have exited or dropped the team, that are silent, or that do not
  /// call it within the time limit. It throws on those, and where a rank is out of reach and the callers are no
  /// majority of the whole team; half of it will do if they have the lowest rank.
  Team shrink();
  /// Collective. A team of `size` ranks, in which these keep their numbers and the rest call `join`. At least one rank
  /// gives the `id`, which serves once. Either all of these ranks get the new team, or all throw and this one stays.
  Team grow(int size, const std::optional<UniqueId>& id = std::nullopt);
  Team grow(int size, const std::optional<UniqueId>& id, TeamOptions options);
  /// After `split` or `shrink`, each rank's number in the team on which this rank called that. Else empty.
  const std::vector<int>& formerRanks() const;
  /// From any thread: makes it a fault of the team, which ends its calls here and on all other ranks. A rank whose
  /// `shrink` it ends is left out; one that comes before does not hinder that.
  void abort();
  /// The same, unless this rank has nothing under way. Then it only stops replays, and peers can finish their calls.
  /// Either way, the team's end will not wait for a peer that is silent.
  void abortUnlessIdle();
  /// From any thread: makes `reason` a fault of the team, and returns once that has been sent on. Streams stay held.
  /// `culprit` is the rank that was late or lost, if any was.
  void fail(const std::string& reason, ErrorCode code = ErrorCode::Aborted, int culprit = -1);
  /// The same with the fault of another team of these ranks, or of some of them, if that has one.
  void failLike(const Team& other);
  /// Whether a failed call is holding its stream. Any thread may ask.
  bool isHoldingStream() const;
  /// From any thread: no failed call holds its stream from now on.
  void releaseStreams();

  /// Whether all calls that have been started have finished on this rank. Any thread may ask.
  bool idle() const;
  /// Waits until they have, and until the messages that this rank has sent have left it. Throws the team's fault.
  void synchronize() const;
  /// The wait with which a team is dropped, while other threads can still abort it. No call may follow.
  void finish();
};

}  // namespace weft
