#include "cli/doctor/company.hpp"

namespace weft::cli::checkup {

Company::Company(const detail::LaunchedRank& launched) : bootstrap_(TcpBootstrap::fromEnvironment()) {
  const std::vector<uint64_t> hosts = gather(launched.host);
  for (int other = 0; other < size(); ++other) {
    if (hosts[other] == launched.host) neighbours_.push_back(other);
  }
}

Json Company::collect(const Record& own) const {
  const std::string text = toText(own.toJson());
  std::vector<char> records(text.begin(), text.end());
  // Along a tree, so that rank 0 needs no link to each rank.
  for (int distance = 1; distance < size(); distance *= 2) {
    if ((rank() & distance) != 0) {
      bootstrap_->send(records, rank() - distance, 0);
      break;
    }
    if (rank() + distance >= size()) continue;
    std::vector<char> more;
    bootstrap_->recv(more, rank() + distance, 0);
    records.push_back(',');
    records.insert(records.end(), more.begin(), more.end());
  }
  bootstrap_->barrier();
  return rank() == 0 ? Json::parse("[" + std::string(records.begin(), records.end()) + "]") : Json();
}

}  // namespace weft::cli::checkup
