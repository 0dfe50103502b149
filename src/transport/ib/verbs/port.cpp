#include "transport/ib/verbs/port.hpp"

#include <netinet/in.h>

#include <weft/device/nic_queue.hpp>

#include "base/name_filter.hpp"
#include "base/nccl_settings.hpp"
#include "base/settings.hpp"
#include "transport/ib/verbs/ip_subnet.hpp"

namespace weft::detail::ib {

namespace {

IbConfig completed(IbConfig config) {
  const auto requireFrom = [](int lowest, int value, const char* field) {
    if (value < lowest) throwInvalid("EndpointConfig::Ib::{} must be at least {}, not {}", field, lowest, value);
  };
  requireFrom(-1, config.deviceIndex, "deviceIndex");
  requireFrom(-1, config.port, "port");
  requireFrom(-1, config.gidIndex, "gidIndex");
  requireFrom(1, config.maxCqSize, "maxCqSize");
  requireFrom(1, config.maxCqPollNum, "maxCqPollNum");
  requireFrom(1, config.maxSendWr, "maxSendWr");
  requireFrom(1, config.maxRecvWr, "maxRecvWr");
  requireFrom(1, config.maxWrPerSend, "maxWrPerSend");
  if (config.mode < Mode::Default || config.mode > Mode::Device) throwInvalid("EndpointConfig::Ib::mode is no mode");

  if (config.gidIndex < 0) config.gidIndex = settings::kIbGidIndex.integerIn(-1, UINT8_MAX).value_or(-1);
  if (config.mode == Mode::Default) config.mode = static_cast<Mode>(settings::kVerbsMode.choice());
  return config;
}

uint32_t queueDepth() {
  constexpr uint32_t kMostDepth = 16384;  // The NIC counts a queue's blocks in 16 bits.
  const uint32_t depth = *settings::kIbQueueDepth.integerIn(NicQueue::kLeastDepth, kMostDepth);
  if (!std::has_single_bit(depth)) settings::kIbQueueDepth.reject("a power of two");
  return depth;
}

constexpr size_t kPrefixBytes = 8;

bool shareSubnet(const PortAddress& one, const PortAddress& other) {
  return std::equal(one.gid.begin(), one.gid.begin() + kPrefixBytes, other.gid.begin());
}

/// Sets the port's number.
ibv_port_attr findActivePort(Port& port) {
  const Nic& nic = *port.nic;
  const int wanted = port.options.config.port;
  const int count = nic.limits().phys_port_cnt;
  if (wanted == 0 || wanted > count) throwInvalid("{} has no port {}; it has 1 to {}", nic.name(), wanted, count);
  const NameFilter filter(ncclNicChoice());
  int tried = 0;
  for (int number = 1; number <= count; ++number) {
    if (wanted > 0 ? number != wanted : !filter.allows(nic.name(), number)) continue;
    ++tried;
    ibv_port_attr state{};
    nic.check(verbs().ibv_query_port(nic.context(), number, reinterpret_cast<_compat_ibv_port_attr*>(&state)),
              "tell the state of a port");
    port.number = number;
    if (state.state == IBV_PORT_ACTIVE) return state;
  }
  throwInvalid(
      "{} is down; check its cable, and that its interface is up or a subnet manager runs, or choose another NIC with "
      "WEFT_HCA_DEVICES",
      tried == 1 ? port.describe() : "each port of " + nic.name());
}

std::optional<ibv_gid_entry> readGid(const Port& port, uint32_t index) {
  ibv_gid_entry entry{};
  if (verbs()._ibv_query_gid_ex(port.nic->context(), port.number, index, &entry, 0, sizeof entry) != 0) return {};
  if (entry.gid.global.interface_id == 0 && entry.gid.global.subnet_prefix == 0) return {};
  return entry;
}

/// 0 for an entry that no router would forward.
int rateForRoce(const ibv_gid_entry& entry) {
  const auto address = std::bit_cast<in6_addr>(entry.gid);
  if (entry.gid_type != IBV_GID_TYPE_ROCE_V2 || IN6_IS_ADDR_LINKLOCAL(&address)) return 0;
  if (!IN6_IS_ADDR_V4MAPPED(&address)) return 1;
  return entry.gid.raw[12] == 169 && entry.gid.raw[13] == 254 ? 0 : 2;
}

ibv_gid_entry chooseGid(const Port& port, const ibv_port_attr& state) {
  const bool isRoce = state.link_layer == IBV_LINK_LAYER_ETHERNET;
  const int wanted = isRoce || !port.options.isGidOnlyForRoce ? port.options.config.gidIndex : -1;
  const int count = std::min(state.gid_tbl_len, UINT8_MAX + 1);
  if (wanted >= 0 || !isRoce) {
    const int index = std::max(wanted, 0);
    if (const std::optional<ibv_gid_entry> entry = index < count ? readGid(port, index) : std::nullopt) return *entry;
    throwInvalid("{} has no GID at index {}; correct gidIndex or {}, or leave the choice to Weft", port.describe(),
                 index, port.options.isGidOnlyForRoce ? "NCCL_IB_GID_INDEX" : "WEFT_IB_GID_INDEX");
  }
  ibv_gid_entry best{};
  for (int index = 0; index < count; ++index) {
    const std::optional<ibv_gid_entry> entry = readGid(port, index);
    if (entry && rateForRoce(*entry) > rateForRoce(best)) best = *entry;
  }
  if (rateForRoce(best) > 0) return best;
  throwInvalid(
      "{} has no routable RoCE v2 GID; give its network interface an IP address, or choose another entry with "
      "WEFT_IB_GID_INDEX",
      port.describe());
}

constexpr uint16_t kFullMember = 0x8000;

uint16_t partitionOf(uint16_t pkey) { return pkey & ~kFullMember; }

bool canTalk(uint16_t pkey, uint16_t other) {
  if (pkey == 0 || other == 0) return true;
  return partitionOf(pkey) == partitionOf(other) && ((pkey | other) & kFullMember) != 0;
}

/// An empty entry names partition 0. Nothing if the table cannot be read, which needs sysfs.
std::optional<uint16_t> readPkey(const Port& port, int index) {
  __be16 pkey = 0;
  if (verbs().ibv_query_pkey(port.nic->context(), port.number, index, &pkey) != 0) return std::nullopt;
  return be16toh(pkey);
}

/// Two limited members cannot talk to each other, and a partitioned fabric often has such a key first in the table.
uint16_t choosePkey(const Port& port, const ibv_port_attr& state) {
  if (const std::optional<int> wanted = port.options.pkeyIndex) {
    const bool isEmpty = *wanted >= state.pkey_tbl_len || partitionOf(readPkey(port, *wanted).value_or(1)) == 0;
    if (*wanted == 0 || !isEmpty) return *wanted;
    throwInvalid("{} has no partition key at index {}; correct WEFT_IB_PKEY_INDEX or NCCL_IB_PKEY", port.describe(),
                 *wanted);
  }
  for (uint16_t index = 0; index < state.pkey_tbl_len; ++index) {
    if (readPkey(port, index).value_or(0) > kFullMember) return index;
  }
  return 0;
}

/// A RoCE GID is one of its interface's IP addresses, with an IPv4 one in its last 32 bits.
int findRailBits(const ibv_gid& gid, const Options& options) {
  const auto address = std::bit_cast<in6_addr>(gid);
  const bool isIpv4 = IN6_IS_ADDR_V4MAPPED(&address);
  const size_t skipped = isIpv4 ? 12 : 0;
  const int bits = options.railBits ? *options.railBits : prefixLengthOf(std::span(gid.raw).subspan(skipped));
  return bits == 0 ? 0 : std::min<int>(8 * skipped + bits, 128);
}

/// The width and the speed of a lane are each one bit.
int gigabitsOf(const ibv_port_attr& state) {
  constexpr std::array kLanes{1, 4, 8, 12, 2};
  constexpr std::array kMegabitsPerLane{2'500, 5'000, 10'000, 10'000, 14'000, 25'000, 50'000, 100'000};
  const size_t width = std::countr_zero(state.active_width);
  const size_t speed = std::countr_zero(state.active_speed);
  return width < kLanes.size() && speed < kMegabitsPerLane.size() ? kLanes[width] * kMegabitsPerLane[speed] / 1000 : 0;
}

void checkLimits(const Nic& nic, const IbConfig& config) {
  const auto requireUpTo = [&](int highest, int value, const char* field) {
    if (value <= highest) return;
    throwInvalid("EndpointConfig::Ib::{} is {}, but {} allows at most {}", field, value, nic.name(), highest);
  };
  requireUpTo(nic.limits().max_cqe, config.maxCqSize, "maxCqSize");
  requireUpTo(nic.limits().max_qp_wr, std::min(config.maxSendWr, config.maxCqSize), "maxSendWr");
  requireUpTo(nic.limits().max_qp_wr, config.maxRecvWr, "maxRecvWr");
}

}  // namespace

Options::Options(const IbConfig& given)
    : config(completed(given)),
      stripes(settings::kIbStripes.integerIn(1, kMaxRails)),
      queuePairs(*settings::kIbQueuePairs.integerIn(1, 8)),
      serviceLevel(*settings::kIbServiceLevel.integerIn(0, 15)),
      trafficClass(*settings::kIbTrafficClass.integerIn(0, UINT8_MAX)),
      timeout(*settings::kIbTimeout.integerIn(1, 31)),
      retries(*settings::kIbRetries.integerIn(0, 7)),
      pkeyIndex(settings::kIbPkeyIndex.integerIn(0, UINT16_MAX)),
      railBits(settings::kIbRailBits.integerIn(0, 128)),
      isGidOnlyForRoce(given.gidIndex < 0 && settings::kIbGidIndex.variable().starts_with("NCCL_")),
      gpuDirect(static_cast<GpuDirect>(settings::kIbGpuDirect.choice())),
      gpuDirectLevel(static_cast<PeerLevel>(settings::kIbGpuDirectLevel.choice())),
      mayUseGdrCopy(!settings::kDisableGdrCopy.flag()),
      mayRelaxOrdering(settings::kIbRelaxedOrdering.flag()),
      isDynamic(settings::kIbConnection.choice() == 1),
      depth(queueDepth()),
      sendsFromGpu(settings::kIbSendQueue.choice() == 0),
      completionQueue(static_cast<QueuePlace>(settings::kIbCompletionQueue.choice())),
      mapsDoorbell(settings::kIbDoorbell.choice() == 0) {}

Port Port::open(uint32_t index, const std::string& name, const Options& options) {
  Port port{Nic::open(name), options};
  checkLimits(*port.nic, options.config);
  const ibv_port_attr state = findActivePort(port);
  port.pkeyIndex = choosePkey(port, state);
  // A dynamic queue has one key for all its peers.
  if (options.pkeyIndex || options.isDynamic) port.fallbackPkeyIndex = port.pkeyIndex;
  const ibv_gid_entry gid = chooseGid(port, state);
  const ibv_device_attr& limits = port.nic->limits();
  const bool isEthernet = state.link_layer == IBV_LINK_LAYER_ETHERNET;
  constexpr uint32_t kLongestMessage = 1 << 30;
  constexpr int kMostReads = 64;

  port.gidIndex = gid.gid_index;
  port.gigabits = gigabitsOf(state);
  if (isEthernet) port.railBits = findRailBits(gid.gid, options);
  port.address = {.nic = port.nic->id(),
                  .gid = std::bit_cast<std::array<uint8_t, 16>>(gid.gid),
                  .maxMessage = std::min(state.max_msg_sz, kLongestMessage),
                  .lid = state.lid,
                  .mtu = static_cast<uint8_t>(std::min(state.active_mtu, IBV_MTU_4096)),
                  .isEthernet = isEthernet,
                  .needsRouteHeader = isEthernet || (state.flags & IBV_QPF_GRH_REQUIRED) != 0,
                  .hasAtomics = limits.atomic_cap != IBV_ATOMIC_NONE,
                  .maxReadsAsked = static_cast<uint8_t>(std::min(limits.max_qp_init_rd_atom, kMostReads)),
                  .maxReadsServed = static_cast<uint8_t>(std::min(limits.max_qp_rd_atom, kMostReads)),
                  .index = static_cast<uint16_t>(index),
                  .pkey = isEthernet ? uint16_t{0} : readPkey(port, port.pkeyIndex).value_or(0),
                  .fallbackPkey = isEthernet ? uint16_t{0} : readPkey(port, port.fallbackPkeyIndex).value_or(0),
                  .avoidsAtomics = options.config.mode == Mode::HostNoAtomic};
  return port;
}

std::string Port::describe() const { return text("{} port {}", nic->name(), number); }

std::string Port::explain(const Failure& failure) const {
  const std::string trouble = nic->events().troubleOf(number);
  return trouble.empty() ? failure.describe() : text("{}: {}", trouble, failure.describe());
}

bool Port::isOnRailOf(const PortAddress& remote) const {
  return shareFabric(address, remote) && sharePrefix(address.gid, remote.gid, railBits);
}

uint16_t Port::pkeyIndexToward(const PortAddress& remote) const {
  return canTalk(address.pkey, remote.pkey) ? pkeyIndex : fallbackPkeyIndex;
}

ibv_ah_attr Port::routeTo(const PortAddress& remote) const {
  ibv_ah_attr route{};
  route.dlid = remote.lid;
  route.sl = options.serviceLevel;
  route.port_num = number;
  if (address.needsRouteHeader == 0 && remote.needsRouteHeader == 0 && shareSubnet(address, remote)) return route;
  route.is_global = 1;
  route.grh.dgid = std::bit_cast<ibv_gid>(remote.gid);
  route.grh.sgid_index = gidIndex;
  route.grh.hop_limit = UINT8_MAX;
  route.grh.traffic_class = options.trafficClass;
  return route;
}

bool shareFabric(const PortAddress& one, const PortAddress& other) {
  if (one.isEthernet != other.isEthernet) return false;
  return one.isEthernet != 0 || (shareSubnet(one, other) && sharePartition(one, other));
}

bool sharePartition(const PortAddress& one, const PortAddress& other) {
  return canTalk(one.pkey, other.pkey) || canTalk(one.fallbackPkey, other.fallbackPkey);
}

}  // namespace weft::detail::ib
