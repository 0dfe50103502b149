#pragma once

#include <array>
#include <optional>
#include <weft/endpoint.hpp>

#include "cli/bench/ranks.hpp"

namespace weft::cli {

/// One way to use a NIC.
struct IbMode {
  const char* name;
  EndpointConfig::Ib::Mode mode;
  const char* connection;  ///< For WEFT_IB_CONNECTION.
};

inline constexpr std::array<IbMode, 4> kIbModes{{{"host", EndpointConfig::Ib::Mode::Host, "reliable"},
                                                 {"host-no-atomic", EndpointConfig::Ib::Mode::HostNoAtomic, "reliable"},
                                                 {"device-reliable", EndpointConfig::Ib::Mode::Device, "reliable"},
                                                 {"device-dynamic", EndpointConfig::Ib::Mode::Device, "dynamic"}}};

/// The NIC nearest to each of two ranks' devices. Both ranks make every call.
class Nics {
 public:
  /// Throws if there is no NIC, or if a setting is wrong. Call it before threads start, in each process.
  static void prepare();
  /// The library that WEFT_IBV_SO puts in the place of libibverbs, if any.
  static std::optional<std::string> replacement();

  Nics(Ranks& ranks, Device device);

  /// By rank.
  const std::vector<std::string>& names() const { return names_; }
  /// For endpoints that are made before the next call.
  EndpointConfig select(const IbMode& mode) const;
  /// Sets a connection up, and returns the library's reason if either rank cannot.
  std::optional<std::string> refusalOf(const EndpointConfig& config) const;

 private:
  std::optional<std::string> refusalIn(const std::function<void()>& step) const;

  Ranks& ranks_;
  const int peer_;
  const Device device_;
  const Transport transport_;
  const std::vector<std::string> names_;
};

}  // namespace weft::cli
