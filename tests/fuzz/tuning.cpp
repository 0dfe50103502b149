// An input is the text of a tuning table.

#include "algorithms/registry.hpp"
#include "algorithms/tuning_table.hpp"
#include "fuzz/parser.hpp"

namespace weft::fuzz {
namespace {

const std::vector<detail::TuningRow> kMeasuredRows{{false, 4, 512, "one-shot"},
                                                   {false, 4, 8 << 10, "auto"},
                                                   {false, 4, 1 << 20, "mirror"},
                                                   {true, 8, 64 << 10, "two-shot"},
                                                   {true, 8, 1 << 30, "bulk"}};

std::vector<Bytes> tuningTables() {
  return {bytesOf(detail::replaceTuningRows("", "", kMeasuredRows, "a note")),
          bytesOf("\xef\xbb\xbfWEFT-TUNING\t1\r\nCPU\u00a02 4KiB Bulk\r")};
}

uint64_t fingerprintOf(std::string_view table) {
  return detail::Tuning{"", detail::parseTuning(table, "")}.fingerprint();
}

void parseTuningTable(ByteView input) {
  const std::string_view table(input.data(), input.size());
  const detail::Tuning tuning{"", detail::parseTuning(table, "")};
  for (const detail::TuningRow& row : tuning.rows) {
    detail::AlgorithmSet algorithms(detail::registeredAlgorithms(), row.onGpu);
    algorithms.prefer("auto", tuning.rowsFor(row.onGpu, row.ranks));
    const Algorithm& chosen = algorithms.choose({row.ranks, row.onGpu, 1}, {.bytes = row.bytes});
    expect(row.algorithm == "auto" || chosen.traits().name == row.algorithm);
  }
  // Saving keeps the meaning, of the lines that stay and of those that are written.
  for (const std::vector<detail::TuningRow>& rows : {tuning.rows, {}}) {
    expect(accepts(
        [&] { expect(fingerprintOf(detail::replaceTuningRows(table, "", rows, "")) == tuning.fingerprint()); }));
  }
}

}  // namespace

const Parser kTuningTable{tuningTables, parseTuningTable};

}  // namespace weft::fuzz
