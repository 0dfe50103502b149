#pragma once

#include "control/service.hpp"

namespace weft::detail {

/// Where a rank's `Council` takes visitors.
struct Seat {
  uint64_t host;
  ServiceAddress service;
  Token desk;
  Address tcp;      ///< Empty unless the team spans hosts.
  Token watchDesk;  ///< Of its process's `ExitWatches`.

  Address addressFrom(const Seat& own) const { return host == own.host ? Address::local(service.name) : tcp; }
  void write(Writer& writer) const {
    tcp.write(writer.put(host).put(service).put(desk));
    writer.put(watchDesk);
  }
  static Seat read(Reader& reader) {
    return {reader.get<uint64_t>(), reader.get<ServiceAddress>(), reader.get<Token>(), Address::read(reader),
            reader.get<Token>()};
  }
  /// The payload of `ServiceFrame::Visit`.
  Bytes visit(uint64_t topic) const { return Writer().put(desk).put(topic).take(); }
};

/// Every other topic is a motion's id.
inline constexpr uint64_t kStatusTopic = 0;

}  // namespace weft::detail
