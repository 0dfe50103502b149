#pragma once

#include <functional>
#include <memory>
#include <weft/device_type.hpp>

#include "base/key.hpp"
#include "platform/gpu.hpp"

namespace weft::detail {

/// Memory of this process that others on the host can map from its files. While it lives, it can be found by its id.
class Share {
 public:
  /// Zeroed memory on a resolved device, which lives as long as the share or any mapping of it.
  static std::shared_ptr<const Share> allocate(Device device, size_t bytes);
  /// For pages of this process that stay for good. `move` puts the new share's file in their place.
  static std::shared_ptr<const Share> replace(std::span<char> pages, const std::function<void(const File&)>& move);
  /// The share that `allocate` made around a range, else a new one for the user's own virtual-memory mappings, else
  /// null.
  static std::shared_ptr<const Share> around(const void* pointer, size_t bytes, const PointerInfo& info);
  static std::shared_ptr<const Share> find(const Token& id);
  /// Copies of a share's files; none if it is gone. Unlike `find`, this can never leave the caller to free GPU memory.
  static std::vector<Piece> copyPieces(const Token& id);

  Share(Pieces pieces, std::shared_ptr<char> ownMapping);
  ~Share();
  Share(const Share&) = delete;
  Share& operator=(const Share&) = delete;

  const Token& id() const { return id_; }
  char* base() const { return pieces_.base; }
  const std::vector<Piece>& pieces() const { return pieces_.pieces; }

  /// For one that `allocate` made on a GPU: frees its memory, as soon as peers have unmapped it, but keeps its
  /// addresses and its id. `reallocate` puts new memory there, with any content. Each does nothing the second time.
  void deallocate(int device) const;
  void reallocate(int device) const;

 private:
  Token id_ = makeRandom<Token>();
  mutable Pieces pieces_;  ///< Its files change under the mutex of the process's list of shares.
  std::shared_ptr<char> ownMapping_;
};

uint64_t totalBytes(std::span<const Piece> pieces);
/// Maps the pieces of a share, one after the other, for `device`.
std::shared_ptr<char> mapPieces(std::span<const Piece> pieces, Device device);

}  // namespace weft::detail
