#pragma once

#include <set>
#include <string>

#include "cli/common/output.hpp"

namespace weft::cli::checkup {

/// What one rank has found. It travels to rank 0 as JSON.
struct Record {
  /// `fix` is empty if `what` includes it.
  void addProblem(const std::string& topic, const std::string& what, const std::string& fix);
  /// For what costs speed or may surprise, but needs no change.
  void addNote(const std::string& topic, const std::string& what, const std::string& fix);

  Json toJson() const {
    return {{"rank", rank}, {"host", host}, {"findings", findings}, {"pairs", pairs}, {"nics", nics}};
  }

  int rank = 0;
  Json host;  ///< Null except on the first rank of each.
  Json findings = Json::array();
  Json pairs = Json::array();  ///< With higher ranks, in groups that are alike.
  Json nics = Json::array();   ///< Of its host, as its device would choose among them.
};

/// Such as "0-3,8".
std::string rangesOf(const std::set<int>& numbers);
/// Such as "1 rank" and "2 ranks".
std::string counted(size_t count, const std::string& noun);

/// The document that `--json` prints, from an array of records. It merges what is alike.
Json makeReport(const Json& records, int ranks, bool isLaunched);
void printReport(const Json& report);

}  // namespace weft::cli::checkup
