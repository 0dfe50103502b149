#pragma once

// The collectives and algorithms of this process, and a team's choice among them.

#include <weft/algorithm.hpp>
#include <weft/internal/tuning.hpp>

namespace weft::detail {

/// Null if there is none.
const CollectiveInfo* findCollective(Collective collective);
/// The built-in ones, and then the program's.
std::vector<AlgorithmFactory> registeredAlgorithms();
bool isWellFormedName(std::string_view name, bool mayHaveCapitals);

/// An instance of each algorithm, and the places of their workspaces.
class AlgorithmSet {
 public:
  /// Without packets, the workspaces take their place in the scratch.
  AlgorithmSet(const std::vector<AlgorithmFactory>& factories, bool onGpu, bool hasPackets = true);

  /// The same for sets that have the same algorithms, collectives and workspaces.
  uint64_t fingerprint() const;
  /// Each once, and the latest first: of all, or of those for one collective.
  std::vector<std::string> names(std::optional<Collective> collective = {}) const;
  /// The value of `WEFT_ALGORITHM`. Throws unless that is one of the names, or `kBuiltInChoice`.
  std::string readSetting() const;

  /// With the workspaces.
  size_t scratchBytes() const { return scratchBytes_; }
  uint64_t offsetOf(const Workspace& workspace) const;
  void prepare(Launcher& launcher) const;

  /// `name` comes before the rows of a tuning table, which are by size. Either holds only for the calls that it
  /// supports.
  void prefer(std::string_view name, const std::vector<TuningRow>& rows);
  /// Throws if none supports the call.
  Algorithm& choose(const TeamShape& shape, const CheckedCall& call) const;
  /// Null unless one of that name supports the call.
  Algorithm* find(std::string_view name, const TeamShape& shape, const CheckedCall& call) const;

 private:
  const std::vector<Algorithm*>& candidatesFor(Collective collective) const;

  std::vector<std::unique_ptr<Algorithm>> all_;  ///< The latest first.
  std::vector<std::vector<Algorithm*>> byCollective_;
  std::vector<std::pair<Workspace, uint64_t>> workspaces_;  ///< With their offsets.
  size_t scratchBytes_;
  std::string preferred_;  ///< Empty for the built-in choice.
  std::vector<TuningRow> tuned_;
};

}  // namespace weft::detail
