#pragma once

// Dispatch and combine, for mixtures of experts. See docs/experts.md.

#include <array>
#include <weft/endpoint.hpp>
#include <weft/team.hpp>

namespace weft {

namespace detail::experts {
class BufferState;
}

/// All ranks give the same, but for `ib`. The first four are upper limits, and each call has its own values.
struct ExpertOptions {
  static constexpr size_t kMostChoices = 128;

  size_t tokens = 0;    ///< That a rank sends in one dispatch.
  size_t rowBytes = 0;  ///< Of a row as it travels, with its scales, in either direction.
  size_t choices = 0;   ///< Of experts, for each token.
  size_t experts = 0;   ///< Of all ranks together.
  /// How many calls may have been started and not finished: 1 or 2. The memory grows with it.
  int openCalls = 1;
  /// Allows `ExpertLayout::InPlace`, which takes room for the tokens of all ranks, and one open call.
  bool servesInPlace = false;
  /// A rank that is lost or late is masked and left out, where it would otherwise be a fault. Not with `servesInPlace`.
  bool masksLostRanks = false;
  /// As for a `SymmetricHeap`.
  Transport transport = Transport::Auto;
  EndpointConfig::Ib ib = {};
};

/// How a rank gets its rows. In each, they are in the order of the senders' ranks, and then of their tokens.
enum class ExpertLayout {
  ByToken,   ///< One row for each token that has an expert here, without gaps.
  ByExpert,  ///< One row for each token and expert, grouped by expert.
  InPlace,   ///< Token t of rank r stays where it lands, in row r × `ExpertOptions::tokens` + t of `inbox()`.
};

/// Turns rows into `Float8E4M3` as they are sent, with a scale for each 128 elements.
enum class Quantization {
  None,
  Fp8,            ///< The scale is a `float`: the largest magnitude, or 1e-4 if that is more, times 1/448.
  Fp8PowerOfTwo,  ///< The same, raised to a power of two.
  Fp8Exponents,   ///< Only that power's biased exponent, in one byte. Zeros fill a row's last word of four.
};

/// Each token's choices of experts. Expert e lives on rank e / L, where L is `experts` / ranks, rounded up.
struct Routing {
  const void* indices = nullptr;  ///< [tokens][choices]. An index of -1 means none.
  size_t tokens = 0;
  size_t choices = 0;
  size_t experts = 0;
  DataType indexType = DataType::Int64;  ///< Or `Int32`.
};

/// What a dispatch leaves for its combine. It serves any number of calls, also on a larger buffer of the same ranks.
struct ExpertHandle {
  /// The device's memory that a dispatch needs for one, where its output has room for `capacity` rows.
  WEFT_API static size_t bytesFor(const Routing& routing, size_t capacity);

  void* memory = nullptr;
  /// Its indices are a copy in `memory`. A dispatch with it repeats this one's order, as a backward pass needs.
  Routing routing;
  ExpertLayout layout{};
  size_t capacity = 0;
  bool keepsAllWeights = false;
  int rank = 0;  ///< These two are those of the dispatch.
  int ranks = 0;
};

// Arrays are dense, lie in memory of the team's device, and are aligned for their elements. Optional ones may be null.

struct DispatchInput {
  Routing routing;
  const void* rows = nullptr;  ///< [tokens][hidden]
  size_t hidden = 0;
  DataType type = DataType::BFloat16;  ///< `UInt8` serves for any bytes.
  ExpertLayout layout = ExpertLayout::ByToken;
  const float* weights = nullptr;  ///< Optional: [tokens][choices].
  /// Takes rows of `BFloat16`, `Float16` or `Float32`.
  Quantization quantization = Quantization::None;
  /// Or else the caller's own scales: so many words of 4 bytes for each token.
  const void* scales = nullptr;
  size_t scaleWords = 0;
};

/// All are optional. `ExpertLayout::InPlace` has none.
struct ExpertCounts {
  int32_t* perExpert = nullptr;  ///< [L]: the tokens for each of this rank's experts.
  int32_t* perRank = nullptr;    ///< [ranks]: the tokens from each rank, each counted once.
};

struct DispatchOutput {
  /// [capacity][hidden]. Spare rows stay as they are. Null in place, where `capacity` is ranks × the buffer's tokens.
  void* rows = nullptr;
  size_t capacity = 0;
  void* handle = nullptr;  ///< `ExpertHandle::bytesFor` bytes.
  /// Optional, and not by expert: [capacity][choices], in the routing's type. These are the experts' numbers within
  /// this rank, and -1 for those of other ranks and in spare rows.
  void* indices = nullptr;
  /// Optional. By expert [capacity]. Else [capacity][choices], with 0 where the index is -1, unless `keepsAllWeights`.
  float* weights = nullptr;
  bool keepsAllWeights = false;
  /// [capacity / scaleRun, rounded up][words][scaleRun], so a run of 1 keeps a row's words together. Null in place,
  /// where they follow their row at the next multiple of 4 bytes.
  void* scales = nullptr;
  size_t scaleRun = 1;
  int32_t* tokens = nullptr;  ///< Optional: [capacity], each row's token on its sender.
  ExpertCounts counts = {};
  int64_t* waits = nullptr;  ///< Optional: [ranks], to which the nanoseconds of waiting for each are added.

  // The rest are for the layout by expert.

  size_t alignment = 1;       ///< Each expert's rows begin at a multiple of it.
  bool zeroesGaps = false;    ///< Fills the rows, scales and weights up to that multiple with zeros.
  size_t rowsPerExpert = 0;   ///< Unless it is 0, expert l's rows begin at l times this instead.
  int32_t* ranges = nullptr;  ///< Optional: [L][ranks][2], each sender's count and start among the expert's rows.
};

struct CombineInput {
  ExpertHandle handle;
  /// [capacity][hidden], in the handle's layout. Null for rows in `inbox()`, directly after their dispatch.
  const void* rows = nullptr;
  size_t hidden = 0;
  DataType type = DataType::BFloat16;  ///< Or `Float16` or `Float32`.
  /// Optional values in the shape of a dispatch's weights, such as their gradients. They only travel back.
  const float* weights = nullptr;
};

/// A token's rows are added in `float` and rounded once: by expert in the order of its choices, and else by rising
/// rank.
struct CombineOutput {
  void* rows = nullptr;                    ///< [tokens][hidden]
  std::array<const void*, 2> biases = {};  ///< Optional: [tokens][hidden], from which the sums start.
  /// These two are optional, and only by expert: [tokens][choices]. Each row is multiplied by its factor, and the
  /// product rounded to `float`. The indices are the dispatch's, or -1 to leave a choice out.
  const float* factors = nullptr;
  const void* indices = nullptr;
  DataType indexType = DataType::Int64;
  /// Optional: [tokens][choices], the sum of the ranks' `CombineInput::weights`. If the dispatch kept all weights, each
  /// is that of the rank with its expert.
  float* weights = nullptr;
  int64_t* waits = nullptr;  ///< As in a dispatch.
};

/// Sends tokens to the ranks of their experts, and sums the answers. All ranks start the same calls in the same order.
/// Copies share it. It keeps its team, and its calls are calls of that team: ordered in their streams, fit for graphs,
/// and bounded by its time limit. They cannot be part of a batch. Keep it until replays of its graphs are over.
///
/// A call that one rank refuses is a fault of the team, since the others would pair their call with its next one. After
/// a fault all outputs are ones, which is NaN in rows and -1 in indices and counts, and host calls throw.
class WEFT_API ExpertBuffer : public detail::Handle<detail::experts::BufferState> {
 public:
  ExpertBuffer() = default;
  /// Collective.
  ExpertBuffer(const Team& team, const ExpertOptions& options);

  ExpertHandle dispatch(const DispatchInput& input, const DispatchOutput& output, Stream stream = {});
  void combine(const CombineInput& input, const CombineOutput& output, Stream stream = {});

  // The same in two halves, between which no block waits. The first has read its input when it ends. The second
  // belongs to the earliest open call of its kind.

  void startDispatch(const DispatchInput& input, Stream stream = {});
  ExpertHandle finishDispatch(const DispatchOutput& output, Stream stream = {});
  void startCombine(const CombineInput& input, Stream stream = {});
  void finishCombine(const CombineOutput& output, Stream stream = {});
  /// Between the halves of a dispatch: only its counts, for a host that wants outputs of the exact size.
  void countDispatch(const ExpertCounts& counts, Stream stream = {});

  /// For a program that replaces the buffer once a call's shapes need these limits. It waits until all ranks are here.
  /// If one makes another call instead, that is a fault which names the limit, where a constructor could only time out.
  void agreeToGrow(const ExpertOptions& larger, Stream stream = {});

  /// With `servesInPlace`, the rows of `ExpertLayout::InPlace`, which lie `pitch()` bytes apart. The caller may read
  /// and write them from their dispatch until the buffer's next call.
  void* inbox() const;
  size_t pitch() const;
  /// With `masksLostRanks`, a word of the device for each rank. Nothing goes to a rank whose word is not 0, and nothing
  /// is awaited from it. A wait that gives up sets it, and the caller may change it between calls. The next call sets
  /// it again if the rank was lost.
  uint64_t* masks() const;
  /// The memory that it takes on this rank's device.
  size_t bytes() const;
  /// Throws the first fault, if there is one.
  void check() const;
  /// Makes it a fault that this rank cannot make its call, and throws that.
  [[noreturn]] void refuse(const std::string& reason) const;
};

/// Where a rank's own tokens go. All are optional.
struct RoutingCounts {
  int32_t* perExpert = nullptr;  ///< [experts]
  int32_t* perRank = nullptr;    ///< [ranks]; a token counts once for a rank.
  bool* isOnRank = nullptr;      ///< [tokens][ranks]
};

/// Counts on the team's device, for so many `ranks`, and waits for none of them. An index out of range counts nowhere.
WEFT_API void countRouting(Team team, const Routing& routing, int ranks, const RoutingCounts& counts,
                           Stream stream = {});

}  // namespace weft
