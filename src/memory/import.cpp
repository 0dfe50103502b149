#include "memory/import.hpp"

#include "base/per_process.hpp"
#include "base/settings.hpp"
#include "base/sweeper.hpp"
#include "net/blocking_link.hpp"
#include "platform/shared_memory.hpp"

namespace weft::detail {

namespace {

struct Import {
  std::shared_ptr<char> base;
  uint64_t bytes = 0;
  std::mutex mutex;  ///< Ranks that share a process share an import too.
  bool isMapped = true;
};

struct Imports {
  std::mutex mutex;
  std::map<std::pair<Token, int>, std::weak_ptr<Import>> byShareAndDevice;
  Sweeper sweeper;
};

std::shared_ptr<Import> findImport(const Token& share, Device device) {
  auto& imports = perProcess<Imports>();
  const std::scoped_lock lock(imports.mutex);
  const auto known = imports.byShareAndDevice.find({share, device.id});
  return known != imports.byShareAndDevice.end() ? known->second.lock() : nullptr;
}

}  // namespace

std::vector<Piece> fetchPieces(const ServiceAddress& owner, const Token& share) {
  BlockingLink link(Address::local(owner.name), Service::linkOptions(owner.key));
  link.send(ServiceFrame::Fetch, Writer().put(share).take());
  const Deadline deadline(settings::kTimeout.seconds());
  std::vector<Piece> pieces;
  while (std::optional<Frame> frame = link.receive(deadline)) {
    if (frame->as<ServiceFrame>() == ServiceFrame::Done) return pieces;
    if (frame->as<ServiceFrame>() == ServiceFrame::Notice) {
      throwError(ErrorCode::RemoteError, "its owner {}", Reader(frame->payload, "notice").getFault().message);
    }
    if (frame->as<ServiceFrame>() != ServiceFrame::Piece) throwInvalid("its owner has dropped it");
    pieces.push_back({std::move(frame->file), Reader(frame->payload, "piece of memory").get<uint64_t>()});
  }
  const std::optional<LinkEnd> end = link.end();
  if (end && end->wasOpen) throwError(ErrorCode::RemoteError, "its owner {}", end->reason);
  throwError(ErrorCode::RemoteError, "its owner {}", end ? "has left or died" : "did not answer");
}

std::shared_ptr<char> importShare(const ServiceAddress& owner, const Token& share, uint64_t bytes, Device device) {
  std::shared_ptr<Import> mapped = findImport(share, device);
  std::shared_ptr<Import> unused;  // Unmapping it takes long, so it outlives the lock.
  if (!mapped) {
    const std::vector<Piece> pieces = fetchPieces(owner, share);
    mapped = std::make_shared<Import>();
    mapped->base = mapPieces(pieces, device);
    mapped->bytes = totalBytes(pieces);

    auto& imports = perProcess<Imports>();
    const std::scoped_lock adding(imports.mutex);
    imports.sweeper.sweep(imports.byShareAndDevice, [](const auto& entry) { return entry.second.expired(); });
    // Another thread may have been quicker, and `unmapImport` must find the one that is in use.
    std::weak_ptr<Import>& known = imports.byShareAndDevice[{share, device.id}];
    if (std::shared_ptr<Import> earlier = known.lock()) unused = std::exchange(mapped, std::move(earlier));
    known = mapped;
  }
  if (bytes > mapped->bytes) throwInvalid("it is smaller than its descriptor says");
  return {mapped, mapped->base.get()};
}

void unmapImport(const Token& share, Device device) {
  const std::shared_ptr<Import> mapped = findImport(share, device);
  const std::scoped_lock lock(mapped->mutex);
  if (mapped->isMapped) requireGpu().unmapPiece({mapped->base.get(), mapped->bytes}, device.id);
  mapped->isMapped = false;
}

void remapImport(const ServiceAddress& owner, const Token& share, Device device) {
  const std::shared_ptr<Import> mapped = findImport(share, device);
  const std::scoped_lock lock(mapped->mutex);
  if (mapped->isMapped) return;
  const std::vector<Piece> pieces = fetchPieces(owner, share);
  if (pieces.size() != 1 || pieces.front().bytes != mapped->bytes) throwInvalid("its size has changed");
  requireGpu().remapPiece(mapped->base.get(), pieces.front(), device.id);
  mapped->isMapped = true;
}

}  // namespace weft::detail
