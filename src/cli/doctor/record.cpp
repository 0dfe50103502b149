#include "cli/doctor/record.hpp"

#include <fmt/format.h>

namespace weft::cli::checkup {

void Record::addProblem(const std::string& topic, const std::string& what, const std::string& fix) {
  findings.push_back({{"level", "problem"}, {"topic", topic}, {"what", what}, {"fix", fix}});
}

void Record::addNote(const std::string& topic, const std::string& what, const std::string& fix) {
  findings.push_back({{"level", "note"}, {"topic", topic}, {"what", what}, {"fix", fix}});
}

std::string rangesOf(const std::set<int>& numbers) {
  std::string ranges;
  for (auto at = numbers.begin(); at != numbers.end();) {
    const int first = *at;
    int last = first;
    for (++at; at != numbers.end() && *at == last + 1; ++at) ++last;
    ranges += fmt::format("{}{}", ranges.empty() ? "" : ",", first);
    if (last > first) ranges += fmt::format("-{}", last);
  }
  return ranges;
}

std::string counted(size_t count, const std::string& noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace weft::cli::checkup
