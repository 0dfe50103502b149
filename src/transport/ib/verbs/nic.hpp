#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "base/key.hpp"
#include "transport/ib/verbs/nic_events.hpp"
#include "transport/ib/verbs/verbs.hpp"

namespace weft::detail::ib {

/// A NIC that libibverbs has found.
struct NicEntry {
  std::string name;
  std::string folder;  ///< In sysfs.
};

/// In the order of the numbers in their names. None if libibverbs is missing.
std::vector<NicEntry> listNics();

/// An open NIC with its protection domain, which all endpoints of the process share.
class Nic {
 public:
  static std::shared_ptr<Nic> open(const std::string& name);

  explicit Nic(const std::string& name);

  const std::string& name() const { return name_; }
  /// Of its PCI device in sysfs.
  const std::filesystem::path& folder() const { return folder_; }
  /// No other opening, in any process, has the same.
  uint64_t id() const { return id_; }
  ibv_context* context() const { return context_.get(); }
  ibv_pd* domain() const { return domain_.get(); }
  const ibv_device_attr& limits() const { return limits_; }
  /// For all requests of reliable connections.
  bool hasOnDemandPaging() const;
  NicEvents& events() { return *events_; }

  template <class Object>
  Owned<Object> own(Object* made, int (*destroy)(Object*), std::string_view action) const {
    return ib::own(made, destroy, name_, action);
  }
  /// For the calls that return an `errno`.
  void check(int code, std::string_view action) const {
    if (code != 0) throwRefusal(code > 0 ? code : errno, name_, action);
  }

  /// Set once it has, since each try uses up GPU memory. Orders nothing.
  std::atomic<bool> refusesGpuQueues = false;

 private:
  const std::string name_;
  const uint64_t id_ = std::bit_cast<uint64_t>(makeRandom<std::array<uint8_t, 8>>());
  std::filesystem::path folder_;
  Owned<ibv_context> context_;
  Owned<ibv_pd> domain_;
  ibv_device_attr limits_{};
  std::optional<NicEvents> events_;
};

}  // namespace weft::detail::ib
