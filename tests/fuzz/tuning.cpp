// An input is the text of a tuning table.

#include "algorithms/choice/tuning.hpp"

#include "algorithms/choice/plan.hpp"
#include "algorithms/choice/tuning_text.hpp"
#include "fuzz/parser.hpp"

namespace weft::fuzz {
namespace {

using detail::Algorithm;

const std::vector<detail::TuningRow> kMeasuredRows{{false, 4, 512, Algorithm::OneShot},
                                                   {false, 4, 8 << 10, Algorithm::Auto},
                                                   {false, 4, 1 << 20, Algorithm::Mirror},
                                                   {true, 8, 64 << 10, Algorithm::TwoShot},
                                                   {true, 8, 1 << 30, Algorithm::Bulk}};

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
    const detail::TeamShape shape{row.ranks, row.onGpu, 1, Algorithm::Auto, tuning.rowsFor(row.onGpu, row.ranks)};
    expect(row.algorithm == Algorithm::Auto || detail::planAllReduce(shape, row.bytes).algorithm == row.algorithm);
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
