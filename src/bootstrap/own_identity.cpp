#include "bootstrap/own_identity.hpp"

#include <unistd.h>

#include <weft/bootstrap.hpp>

#include "base/per_process.hpp"
#include "base/settings.hpp"
#include "platform/identity.hpp"

namespace weft::detail {

namespace {

struct OwnRank {
  std::atomic<int> given = -1;
  std::atomic<bool> trustsLauncher = true;
  std::atomic<bool> isOneRank = true;
};

int rankFromLauncher() {
  if (const std::optional<int> own = parseInteger(settings::kRank.string())) return *own;
  // Launchers nest, and the usual inner ones come first.
  for (const char* variable : {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID", "PMIX_RANK"}) {
    if (const std::optional<int> rank = parseInteger(environment(variable))) return *rank;
  }
  return -1;
}

}  // namespace

ProcessIdentity ownIdentity() {
  const OwnRank& own = perProcess<OwnRank>();
  std::array<char, 65> host{};
  gethostname(host.data(), host.size() - 1);
  int rank = own.given;
  if (rank < 0 && own.trustsLauncher) rank = rankFromLauncher();
  return {processHash(), own.isOneRank ? rank : -1, ownProcess(), printable(host.data())};
}

void reviewIdentity(const std::vector<ProcessIdentity>& ranks) {
  OwnRank& own = perProcess<OwnRank>();
  if (std::ranges::count(ranks, processHash(), &ProcessIdentity::key) > 1) own.isOneRank = false;
  // Workers that a launcher's rank has started all inherit its variables.
  const auto self = std::ranges::find(ranks, processHash(), &ProcessIdentity::key);
  if (self != ranks.end() && self->jobRank >= 0 &&
      std::ranges::count(ranks, self->jobRank, &ProcessIdentity::jobRank) > 1)
    own.trustsLauncher = false;
}

bool isOneRank() { return perProcess<OwnRank>().isOneRank; }

}  // namespace weft::detail

void weft::setJobRank(int rank) {
  if (rank < 0) detail::throwInvalid("a rank in the job cannot be {}", rank);
  detail::perProcess<detail::OwnRank>().given = rank;
}
