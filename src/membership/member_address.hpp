#pragma once

#include "control/service.hpp"

namespace weft::detail {

/// Where a rank's `Membership` accepts links.
struct MemberAddress {
  uint64_t host;
  ServiceAddress service;
  Token handlerId;
  Address tcp;             ///< Empty unless the team spans hosts.
  Token exitWatchHandler;  ///< Of its process's `ExitWatches`.

  Address addressFrom(const MemberAddress& own) const { return host == own.host ? Address::local(service.name) : tcp; }
  void write(Writer& writer) const {
    tcp.write(writer.put(host).put(service).put(handlerId));
    writer.put(exitWatchHandler);
  }
  static MemberAddress read(Reader& reader) {
    return {reader.get<uint64_t>(), reader.get<ServiceAddress>(), reader.get<Token>(), Address::read(reader),
            reader.get<Token>()};
  }
  /// The payload of `ServiceFrame::ToHandler`.
  Bytes requestFor(uint64_t topic) const { return Writer().put(handlerId).put(topic).take(); }
};

/// Every other topic is a proposal's id.
inline constexpr uint64_t kStatusTopic = 0;

}  // namespace weft::detail
