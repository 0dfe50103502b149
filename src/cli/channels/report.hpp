#pragma once

#include <fmt/format.h>

#include <weft/version.hpp>

#include "cli/channels/measure.hpp"
#include "cli/channels/nics.hpp"
#include "cli/common/json.hpp"
#include "cli/common/output.hpp"

namespace weft::cli {

/// Rank 0's output: a table that grows row by row, or one JSON document at the end.
class ChannelReport {
 public:
  ChannelReport(const ChannelOptions& options, const Ranks& ranks, const Placement& placement,
                const std::optional<Nics>& nics)
      : printsTable_(ranks.rank() == 0 && !options.json), printsJson_(ranks.rank() == 0 && options.json) {
    const bool sharesGpu = !placement.sharing.empty();
    document_ = {{"format", kJsonVersion},   {"weft", version()},
                 {"device", options.device}, {"hardware", placement.hardware},
                 {"hosts", placement.hosts}, {"gpu_shared_through", sharesGpu ? Json("mps") : Json()},
                 {"quick", options.quick}};
    printLine("Channels: 2 processes on " + placement.hardware);
    if (placement.hosts > 1) printLine("They are on two hosts.");
    if (sharesGpu)
      printLine("They share a GPU, through MPS. These figures show software cost, and say nothing about links.");
    if (nics) describe(*nics, placement.hosts == 1);
    printLine(fmt::format("Weft {}. {}; every transfer is checked.\n", version(),
                          options.quick ? "One short run of each" : "Medians of five runs"));
  }

  /// `mode` is null except on InfiniBand.
  void add(const std::string& transport, const IbMode* mode, const Figure& figure) {
    Json row{{"transport", transport}, {"name", figure.name}, {"value", figure.value}, {"unit", figure.unit}};
    if (mode != nullptr) row["mode"] = mode->name;
    std::string line = fmt::format("{:<4} {:<48} {:10.2f} {:<5}", mode != nullptr ? labelOf(*mode) : transport,
                                   figure.title, figure.value, figure.unit);
    if (figure.yardstick) {
      row.update({{"yardstick", figure.yardstickName}, {"yardstick_value", *figure.yardstick}});
      line += fmt::format(" {:5.2f}x {} ({:.2f})", figure.value / *figure.yardstick, figure.yardstickName,
                          *figure.yardstick);
    }
    document_["rows"].push_back(row);
    printLine(line.substr(0, line.find_last_not_of(' ') + 1));
  }

  void skip(const IbMode& mode, const std::string& reason) {
    document_["skipped"].push_back({{"mode", mode.name}, {"reason", reason}});
    printLine(labelOf(mode) + " skipped: " + reason);
  }

  void close() const {
    if (printsJson_) writeOutput(toText(document_) + '\n');
  }

 private:
  static constexpr int kJsonVersion = 1;

  static std::string labelOf(const IbMode& mode) { return fmt::format("ib {:<15}", mode.name); }

  void describe(const Nics& nics, bool onOneHost) {
    const std::string& first = nics.names()[0];
    const std::string& second = nics.names()[1];
    std::string note;
    if (const std::optional<std::string> library = Nics::replacement()) {
      note = fmt::format("WEFT_IBV_SO replaces libibverbs with {}, so these are not network figures.", *library);
    } else if (onOneHost && first == second) {
      note = "The ranks share a NIC, so these figures say nothing about its link.";
    }
    document_.update({{"nics", nics.names()}, {"note", orNull(note)}, {"skipped", Json::array()}});
    printLine(fmt::format("Rank 0 uses the NIC {}, and rank 1 uses {}.", first, second));
    if (!note.empty()) printLine(note);
  }

  void printLine(const std::string& line) const {
    if (printsTable_) writeOutput(line + '\n');
  }

  const bool printsTable_;
  const bool printsJson_;
  Json document_;
};

}  // namespace weft::cli
