#include "transport/import.hpp"

#include "base/per_process.hpp"
#include "base/settings.hpp"
#include "base/sweeper.hpp"
#include "net/blocking_link.hpp"
#include "platform/share.hpp"

namespace weft::detail {

namespace {

struct Import {
  std::shared_ptr<char> base;
  uint64_t bytes = 0;
};

struct Imports {
  std::mutex mutex;
  std::map<std::pair<Token, int>, std::weak_ptr<Import>> byShareAndDevice;
  Sweeper sweeper;
};

std::vector<Piece> fetchPieces(const ServiceAddress& owner, const Token& share) {
  BlockingLink link(Address::local(owner.name), Service::linkOptions(owner.key));
  link.send(ServiceFrame::Fetch, Writer().put(share).take());
  const Deadline deadline(settings::kTimeout.seconds());
  std::vector<Piece> pieces;
  while (std::optional<Frame> frame = link.receive(deadline)) {
    if (frame->as<ServiceFrame>() == ServiceFrame::Done) return pieces;
    if (frame->as<ServiceFrame>() != ServiceFrame::Piece) throwInvalid("its owner has dropped it");
    pieces.push_back({std::move(frame->file), Reader(frame->payload, "piece of memory").get<uint64_t>()});
  }
  throwError(ErrorCode::RemoteError, "its owner {}", link.end() ? "has left or died" : "did not answer");
}

}  // namespace

std::shared_ptr<char> importShare(const ServiceAddress& owner, const Token& share, uint64_t bytes, Device device) {
  auto& imports = perProcess<Imports>();
  const std::pair key(share, device.id);
  std::unique_lock lock(imports.mutex);
  const auto known = imports.byShareAndDevice.find(key);
  std::shared_ptr<Import> mapped = known != imports.byShareAndDevice.end() ? known->second.lock() : nullptr;
  lock.unlock();

  if (!mapped) {
    const std::vector<Piece> pieces = fetchPieces(owner, share);
    mapped = std::make_shared<Import>();
    mapped->base = mapPieces(pieces, device);
    mapped->bytes = totalBytes(pieces);

    const std::scoped_lock adding(imports.mutex);
    imports.sweeper.sweep(imports.byShareAndDevice, [](const auto& entry) { return entry.second.expired(); });
    imports.byShareAndDevice[key] = mapped;
  }
  if (bytes > mapped->bytes) throwInvalid("it is smaller than its descriptor says");
  return {mapped, mapped->base.get()};
}

}  // namespace weft::detail
