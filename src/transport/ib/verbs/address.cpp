#include "transport/ib/verbs/address.hpp"

#include <infiniband/verbs.h>

namespace weft::detail::ib {

void Offer::write(Writer& writer) const {
  writer.put(sink).put(static_cast<uint32_t>(rails.size()));
  for (const PortAddress& rail : rails) writer.put(rail);
}

Offer Offer::read(Reader& reader) {
  Offer offer{{}, reader.get<Token>()};
  const auto count = reader.get<uint32_t>();
  reader.require(count <= kMaxRails);
  while (offer.rails.size() < count) {
    const PortAddress& rail = offer.rails.emplace_back(reader.get<PortAddress>());
    reader.require(rail.mtu >= IBV_MTU_256 && rail.mtu <= IBV_MTU_4096 && rail.maxMessage > 0);
  }
  return offer;
}

}  // namespace weft::detail::ib
