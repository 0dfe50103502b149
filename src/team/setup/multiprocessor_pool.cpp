#include "team/setup/multiprocessor_pool.hpp"

#include "base/errors.hpp"
#include "net/socket.hpp"

namespace weft::detail {

// Each share of the pool is an abstract socket name. Binding one is atomic, and the kernel frees it when its process
// ends. Nothing listens there.
std::shared_ptr<const void> reserveMultiprocessors(const GpuProperties& gpu, int count) {
  constexpr int kInShare = 16;
  const int shares = gpu.multiprocessors / kInShare - 1;
  const auto held = std::make_shared<std::vector<File>>();
  for (int share = 0; share < shares && std::ssize(*held) * kInShare < count; ++share) {
    const Key key = deriveKey(text("share {} of GPU {}", share, toHex(gpu.uuid)));
    Token name{};
    std::copy_n(key.begin(), name.size(), name.begin());
    const Address address = Address::local(name);
    File socket = openSocket(AF_UNIX);
    if (bind(socket.get(), address.get(), address.size()) == 0) held->push_back(std::move(socket));
  }
  return std::ssize(*held) * kInShare >= count ? held : nullptr;
}

}  // namespace weft::detail
