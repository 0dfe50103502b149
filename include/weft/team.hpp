#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <weft/bootstrap.hpp>
#include <weft/data_type.hpp>
#include <weft/device_type.hpp>
#include <weft/handle.hpp>

struct CUstream_st;  // NOLINT(readability-identifier-naming): CUDA's name

namespace weft {

namespace detail {
class TeamState;
class Window;
}  // namespace detail

/// A `cudaStream_t`, named without the toolkit's headers.
using Stream = CUstream_st*;

struct TeamOptions {
  /// The CPU, on a host without a GPU.
  Device device = DeviceType::GPU;
  /// How long a rank waits for another. Zero takes `WEFT_TIMEOUT`.
  std::chrono::milliseconds timeout{0};
  /// The most thread blocks that one call may use. Zero leaves it to Weft. The smallest budget among the ranks holds.
  int maxBlocks = 0;
};

/// Memory that a team's ranks have mapped from each other. Copies share it. Keep one until every rank's calls on it,
/// and replays of graphs that captured them, have finished.
class WEFT_API TeamBuffer : public detail::Handle<const detail::Window> {
 public:
  using Handle::Handle;

  void* data() const;
  size_t size() const;
};

/// Ranks on one host that call collectives together, each in the same order. Copies share the team. One thread at a
/// time may call a team; different teams are independent. Keep it until replays of graphs that captured it are over.
///
/// After a fault (a peer died, a wait timed out, the ranks made different calls) the output of that call and of every
/// later one is all ones, which is NaN in each floating-point type, and host calls throw.
class WEFT_API Team : public detail::Handle<detail::TeamState> {
 public:
  static constexpr int MaxRanks = 16;

  /// The ranks that `weft run` or Open MPI's `mpirun` started, or a team of one for a process that runs alone.
  /// Unless `options` names a GPU or the thread has one already, rank r takes GPU r, modulo their number. The team's
  /// GPU becomes the current device.
  static Team fromEnvironment(TeamOptions options = {});

  /// Collective. The team uses `bootstrap` only within this call.
  explicit Team(const std::shared_ptr<Bootstrap>& bootstrap, TeamOptions options = {});

  int rank() const;
  int size() const;
  const Device& device() const;
  /// Throws the team's first fault, if there is one.
  void check() const;

  /// Reduces `count` elements across the ranks, in rank order, and gives every rank the same bits. `in` and `out` are
  /// equal or disjoint, and have any alignment. On a GPU the call is ordered in `stream`, returns at once and can be
  /// captured in a graph, whose replays the caller must order with the team's other calls. On the CPU it returns when
  /// it is done.
  void allReduce(const void* in, void* out, size_t count, DataType type, ReduceOp op = ReduceOp::Sum,
                 Stream stream = {});

  /// Collective. Zeroed memory on which large calls copy nothing.
  TeamBuffer allocate(size_t bytes);
  /// Collective. The same for the caller's own memory, which must outlive the handle. Where a peer cannot map it,
  /// calls on it still work, as on any other memory.
  TeamBuffer registerBuffer(void* pointer, size_t bytes);
};

}  // namespace weft
