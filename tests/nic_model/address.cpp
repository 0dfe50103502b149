#include "address.hpp"

#include <cerrno>

#include "nic.hpp"

namespace nic_model {
namespace {

constexpr unsigned kFirstLid = 0x4000, kLastLid = 0xbfff;
constexpr unsigned kNodeBitsInQpn = 24 - kSerialBits;
constexpr unsigned kFirstUdpPort = 0xc000;
constexpr uint32_t kHasGrh = 1U << 30;

/// Processes that talk to each other have the same number of ports on a NIC.
unsigned nicOf(uint16_t lid) { return lid % kMaxPorts / settings().ports; }
uint8_t railOf(uint16_t lid) { return nicOf(lid) % settings().rails; }

ibv_gid makeGid(bool ipv4, uint16_t lid) {
  const uint8_t high = lid >> 8, low = lid & 0xff;
  if (ipv4) return {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 10, railOf(lid), high, low}};
  return {{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xfe, 0, high, low}};
}

bool isIpv4(const uint8_t* gid) { return gid[0] == 0 && gid[10] == 0xff && gid[11] == 0xff; }

uint16_t lidIn(const uint8_t* gid) {
  const uint16_t lid = gid[14] << 8 | gid[15];
  return std::memcmp(makeGid(isIpv4(gid), lid).raw, gid, 16) == 0 ? lid : 0;
}

void makeMac(const uint8_t* gid, uint8_t* mac) {
  const uint8_t bytes[] = {2, 0, 0, 0, gid[14], gid[15]};
  std::memcpy(mac, bytes, sizeof bytes);
}

unsigned gidCount(unsigned nicIndex) {
  if (!isRoce(nicIndex)) return 1;
  return settings().onlyLinkLocalGids ? 2 : 4;
}

bool isAllZero(const uint8_t* bytes, size_t count) {
  return std::all_of(bytes, bytes + count, [](uint8_t byte) { return byte == 0; });
}

}  // namespace

std::optional<uint32_t> Destination::node() const {
  if (lid < kFirstLid || lid > kLastLid) return {};
  return (lid - kFirstLid) / kMaxPorts << kNodeBitsInQpn | qpn >> kSerialBits;
}

uint32_t qpNumber(uint32_t serial) { return (nic().fabric.node() << kSerialBits | serial) & 0xffffff; }

uint16_t lidOf(unsigned nicIndex, unsigned port) {
  return kFirstLid + (nic().fabric.node() >> kNodeBitsInQpn) * kMaxPorts + nicIndex * settings().ports + port - 1;
}

bool areConnected(uint16_t lid, uint16_t otherLid) {
  return railOf(lid) == railOf(otherLid) && isRoce(nicOf(lid)) == isRoce(nicOf(otherLid));
}

bool isRoce(unsigned nicIndex) { return settings().roce || (settings().roceNics >> nicIndex & 1); }

// Ethernet's usual 1500 bytes leave room for 1024.
ibv_mtu activeMtu(unsigned nicIndex) { return isRoce(nicIndex) ? IBV_MTU_1024 : IBV_MTU_4096; }

std::optional<ibv_gid_entry> gidOf(unsigned nicIndex, unsigned port, unsigned index) {
  if (index >= gidCount(nicIndex)) return {};
  ibv_gid_entry entry{makeGid(index >= 2, lidOf(nicIndex, port)), index, port, IBV_GID_TYPE_IB, 0};
  if (isRoce(nicIndex)) {
    entry.gid_type = index % 2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
    entry.ndev_ifindex = 1000 + nicIndex;  // No interface of the host.
  }
  return entry;
}

int makeAddressVector(unsigned nicIndex, const ibv_ah_attr& attributes, mlx5_wqe_av& vector) {
  const ibv_global_route& route = attributes.grh;
  const bool roce = isRoce(nicIndex);
  if (attributes.port_num < 1 || attributes.port_num > settings().ports) return EINVAL;
  if (attributes.is_global ? route.sgid_index >= gidCount(nicIndex) : roce) return EINVAL;
  if (attributes.sl > 15) bug("service level %u is above 15", attributes.sl);
  if (attributes.src_path_bits) bug("an address has source path bits, but the port has one LID");
  vector = {};
  if (attributes.is_global) {
    if (route.flow_label >> 20) bug("flow label %#x has more than 20 bits", route.flow_label);
    vector.tclass = route.traffic_class;
    vector.hop_limit = route.hop_limit;
    vector.grh_gid_fl = htobe32((roce ? 0 : kHasGrh) | route.sgid_index << 20 | route.flow_label);
    std::memcpy(vector.rgid, route.dgid.raw, 16);
  }
  if (roce) {
    vector.stat_rate_sl = (attributes.sl & 7) << 1;
    if (route.sgid_index % 2) vector.rlid = htobe16(kFirstUdpPort | (route.flow_label & 0x3fff));
    makeMac(vector.rgid, vector.rmac);
  } else {
    vector.stat_rate_sl = attributes.sl;
    vector.rlid = htobe16(attributes.dlid);
  }
  return 0;
}

uint16_t resolveAddressVector(unsigned nicIndex, const mlx5_wqe_av& vector) {
  const bool roce = isRoce(nicIndex);
  const uint32_t route = be32toh(vector.grh_gid_fl);
  const unsigned gidIndex = route >> 20 & 0xff;
  const uint16_t rlid = be16toh(vector.rlid);
  if (vector.fl_mlid || !isAllZero(vector.reserved0, 4) || (route & (roce ? 0xf0000000 : 0xb0000000)))
    bug("an address vector has reserved bits set");
  if (roce || (route & kHasGrh)) {
    if (gidIndex >= gidCount(nicIndex)) bug("an address has the source GID %u, which is empty", gidIndex);
    if (isAllZero(vector.rgid, 16)) bug("an address has an empty destination GID");
    if (isIpv4(vector.rgid) != (gidIndex >= 2)) bug("an address joins an IPv4 GID and an IPv6 GID");
  }
  if (!roce) {
    if (rlid == 0) bug("an InfiniBand address has no LID");
    return (route & kHasGrh) && lidIn(vector.rgid) != rlid ? 0 : rlid;
  }
  uint8_t mac[6];
  makeMac(vector.rgid, mac);
  if (std::memcmp(mac, vector.rmac, sizeof mac) != 0) bug("an address vector's MAC does not belong to its GID");
  if (gidIndex % 2 && rlid < kFirstUdpPort) bug("a RoCE v2 address vector has the UDP source port %u", rlid);
  return lidIn(vector.rgid);
}

}  // namespace nic_model
