#pragma once

// What `weft tune` needs of the library. Nothing here is for other programs; they can run the command.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include <weft/export.hpp>

namespace weft {
class Team;
}

namespace weft::detail {

/// Stands for no algorithm in particular.
inline constexpr std::string_view kBuiltInChoice = "auto";

/// The algorithm of all-reduces of up to `bytes`, unless a row of fewer bytes has them.
struct TuningRow {
  bool onGpu;
  int ranks;
  uint64_t bytes;
  std::string algorithm;
};

WEFT_API bool supportsAllReduce(std::string_view algorithm, bool onGpu, int ranks, uint64_t bytes);
/// Takes "4096", "4K" or "4 kib". A size that 64 bits cannot hold comes back as the largest that they can.
WEFT_API std::optional<uint64_t> parseSize(std::string_view word);
/// Such as "16K".
WEFT_API std::string sizeText(uint64_t bytes);

/// Where teams look for a table; empty if they look nowhere.
WEFT_API std::string tuningPath();
/// The text of the table at `path`, which need not exist, with `rows` in place of those for their device and number of
/// ranks. `note` becomes the first one's comment. Throws if the file is no table.
WEFT_API std::string tuningWith(const std::string& path, const std::vector<TuningRow>& rows, std::string_view note);

/// The ranks whose device memory this one maps, itself included. Their number picks the rows of a table.
WEFT_API std::vector<int> islandMembers(const Team& team);
/// Stands in for `WEFT_ALGORITHM` in the team's later all-reduces. All ranks must do it between the same two.
WEFT_API void preferAlgorithm(const Team& team, std::string_view name);

}  // namespace weft::detail
