#include "team/memory/host_scratch.hpp"

#include "base/log.hpp"
#include "base/pages.hpp"
#include "bootstrap/mesh.hpp"
#include "memory/import.hpp"
#include "platform/shared_memory.hpp"
#include "team/memory/pinned_views.hpp"

namespace weft::detail {

namespace {

struct Offer {
  ServiceAddress owner;
  Token share;  ///< Zeros if it has none.
};

}  // namespace

HostScratch HostScratch::share(const TeamInfo& teamInfo, Bootstrap& bootstrap, std::vector<std::vector<int>> runs) {
  if (runs.empty()) return {};
  const auto hasOwnRank = [&](const std::vector<int>& run) { return std::ranges::count(run, teamInfo.rank) > 0; };
  const auto found = std::ranges::find_if(runs, hasOwnRank);
  const std::vector<int> members = found != runs.end() ? *found : std::vector<int>();
  const size_t bytes = teamInfo.algorithms->scratchBytes();
  const auto warn = [&](const BaseError& error) {
    log(LogLevel::Warning, text("{} cannot use shared host memory, so its host's GPUs fall back on sockets: {}",
                                namesOf(bootstrap).of(teamInfo.rank), error.what()));
  };

  const std::shared_ptr<Service> service = Service::shared();
  std::shared_ptr<const Share> own;
  std::shared_ptr<char> ownView;
  std::vector<Offer> offers(teamInfo.ranks());
  try {
    if (!members.empty()) {
      own = Share::allocate(DeviceType::CPU, wholePages(bytes));
      ownView = pinView(own->pieces(), teamInfo.device.id);  // Before any peer, so that its pages lie near this rank.
      offers[teamInfo.rank] = {service->address(), own->id()};
    }
  } catch (const BaseError& error) {
    warn(error);
  }
  bootstrap.allGather(offers.data(), sizeof(Offer));

  const auto viewOf = [&](int rank) {
    if (rank == teamInfo.rank) return ownView;
    const std::vector<Piece> pieces = fetchPieces(offers[rank].owner, offers[rank].share);
    if (totalBytes(pieces) < bytes) throwInvalid("a peer's scratch is too small");
    return pinView(pieces, teamInfo.device.id);
  };
  std::vector<std::shared_ptr<char>> views;
  try {
    if (std::ranges::none_of(members, [&](int rank) { return offers[rank].share == Token{}; })) {
      std::ranges::transform(members, std::back_inserter(views), viewOf);
    }
  } catch (const BaseError& error) {
    warn(error);
  }
  std::vector<uint8_t> hasAll(teamInfo.ranks());
  hasAll[teamInfo.rank] = views.size() == members.size() ? 1 : 0;
  bootstrap.allGather(hasAll.data(), sizeof(uint8_t));  // After this nobody asks for `own`, and the views keep it.

  std::erase_if(runs, [&](const std::vector<int>& run) {
    return std::ranges::any_of(run, [&](int rank) { return hasAll[rank] == 0; });
  });
  if (std::ranges::none_of(runs, hasOwnRank)) views.clear();
  return {std::move(runs), std::move(views)};
}

}  // namespace weft::detail
