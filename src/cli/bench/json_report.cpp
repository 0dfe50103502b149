#include "cli/bench/json_report.hpp"

#include <utility>
#include <weft/version.hpp>

namespace weft::cli {

namespace {

/// The members of an object, without its braces.
std::string membersOf(const Json& object) {
  const std::string text = toText(object);
  return text.substr(1, text.size() - 2);
}

}  // namespace

void addTiming(Json& row, const std::string& name, const Timing& timing) {
  row[name + "_us"] = timing.call;
  if (timing.withoutGraph) row[name + "_us_without_graph"] = *timing.withoutGraph;
}

Json JsonReport::headOf(const Json& what, const BenchOptions& options, const Placement& placement,
                        const std::string& peerName) {
  constexpr int kFormat = 1;
  Json head{{"format", kFormat}, {"weft", version()}};
  head.update(what);
  head.update({{"ranks", options.ranks},
               {"hosts", placement.hosts},
               {"no_peer_access", options.withoutPeerAccess},
               {"device", options.device},
               {"hardware", placement.hardware},
               {"gpu_shared_through", orNull(placement.sharing)},
               {"peer", orNull(peerName)}});
  return head;
}

void JsonReport::open(const Json& head) {
  hasRows_ = false;
  writeOutput('{' + membersOf(head) + ",\"rows\":[");
}

void JsonReport::add(const Json& row) { writeOutput((std::exchange(hasRows_, true) ? ",\n" : "\n") + row.dump()); }

void JsonReport::close(const Json& summary) {
  writeOutput((summary.empty() ? "\n]" : "\n],") + membersOf(summary) + '}');
}

}  // namespace weft::cli
