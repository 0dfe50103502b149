#pragma once

#include "net/listener.hpp"

namespace weft::detail {

/// How to reach a process's `Service` from its host.
struct ServiceAddress {
  Token name;
  Key key;
};

enum class ServiceFrame : uint16_t {
  // Requests. Each but the first is answered by `Done` or `Refused`.
  Watch,  ///< The ids of an endpoint here and of the asker's. The link then lasts as long as the former.
  Fetch,  ///< A share's id. A `Piece` comes first for each of its files.
  Write,  ///< A region's id, an offset, then the bytes.
  Store,  ///< A region's id, an offset, and a word to release there.

  Piece,  ///< Its size, with the file attached.
  Done,
  Refused,
  Notice,  ///< To a watcher: a `Fault` of the endpoint's owner.
};

/// Answers the other processes of this host, on the service thread: hands them the files of shared memory, writes to
/// memory that they cannot map, and lets them watch an endpoint's fate. All but the key is guarded by unguessable ids.
class Service final : private Link::Owner {
 public:
  static constexpr size_t kMaxWriteBytes = 256 << 10;

  static std::shared_ptr<Service> shared();
  static LinkOptions linkOptions(const Key& key);

  Service();
  ~Service() override;
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;

  const ServiceAddress& address() const { return address_; }

  /// Host memory that peers may write to. After `closeRegion` no write is under way.
  Token openRegion(std::span<char> memory, bool pageable);
  void closeRegion(const Token& region);
  bool hasRegion(const Token& region);

  Token openEndpoint();
  void closeEndpoint(const Token& endpoint);
  /// Tells the owner of `watcher` of a fault, now or when it comes to watch. Does not wait.
  void notify(const Token& endpoint, const Token& watcher, const Fault& fault);

 private:
  struct Region {
    std::span<char> memory;
    bool pageable;
  };

  struct Client {
    std::shared_ptr<Link> link;
    Token endpoint{};
    Token watcher{};
  };

  void onFrame(Link& link, Frame frame) override;
  void onEnd(Link& link, const LinkEnd& end) override;
  void watch(Client& client, Reader& request);
  bool write(ServiceFrame type, Reader& request);

  const ServiceAddress address_{makeRandom<Token>(), makeRandom<Key>()};
  std::shared_ptr<EventLoop> loop_ = EventLoop::shared();

  // Only on the service thread.
  std::shared_ptr<Listener> listener_;
  std::unordered_map<Link*, Client> clients_;
  /// For each open endpoint, the notices for its watchers.
  std::map<Token, std::map<Token, Fault>> endpoints_;

  std::mutex regionsMutex_;
  std::map<Token, Region> regions_;
};

}  // namespace weft::detail
