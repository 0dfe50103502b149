// Finding, opening and querying NICs.
#include "domains.hpp"
#include "host_queue.hpp"
#include "nic.hpp"
#include "ports.hpp"

#undef ibv_query_port  // The header hides the exported function behind an inline one.

namespace nic_model {
namespace {

void createDevices(Nic& model) {
  model.devices.resize(model.settings.nics);
  for (unsigned index = 0; index < model.devices.size(); ++index) {
    Device& device = model.devices[index];
    device.index = index;
    device.node_type = IBV_NODE_CA;
    device.transport_type = IBV_TRANSPORT_IB;
    std::snprintf(device.name, sizeof device.name, "mlx5_%u", index);
    std::snprintf(device.dev_name, sizeof device.dev_name, "uverbs%u", index);
    std::snprintf(device.ibdev_path, sizeof device.ibdev_path, "%s/mlx5_%u", model.settings.sysfs.c_str(), index);
  }
}

bool isPort(unsigned port) { return port >= 1 && port <= settings().ports; }

/// The codes are those that ibv_devinfo prints: a width of 1 is one lane and 2 is four.
void setSpeed(ibv_port_attr& port, uint64_t gigabits) {
  constexpr struct {
    uint64_t gigabits;
    uint8_t width, speed;
  } kRates[] = {{25, 1, 32}, {100, 2, 32}, {200, 2, 64}, {400, 2, 128}};
  for (const auto& rate : kRates) {
    if (rate.gigabits != gigabits) continue;
    port.active_width = rate.width;
    port.active_speed = rate.speed;
    return;
  }
  bug("a speed of %lu Gb/s is not modelled", gigabits);
}

int queryExtended(ibv_context* /*context*/, const ibv_query_device_ex_input* /*input*/, ibv_device_attr_ex* attributes,
                  size_t size) {
  std::memset(attributes, 0, size);
  if (!settings().onDemand) return 0;
  attributes->odp_caps.general_caps = IBV_ODP_SUPPORT;
  attributes->odp_caps.per_transport_caps.rc_odp_caps = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV |
                                                        IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ |
                                                        IBV_ODP_SUPPORT_ATOMIC;
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the parameters' names are those of rdma-core's headers
NIC_MODEL_EXPORT int ibv_fork_init() { return 0; }

NIC_MODEL_EXPORT ibv_device** ibv_get_device_list(int* num_devices) {
  const Lock lock;
  std::vector<Device>& devices = nic().devices;
  if (devices.empty()) createDevices(nic());
  auto** list = new ibv_device*[devices.size() + 1]();
  for (Device& device : devices) list[device.index] = &device;
  if (num_devices) *num_devices = devices.size();
  return list;
}

NIC_MODEL_EXPORT void ibv_free_device_list(ibv_device** list) { delete[] list; }

NIC_MODEL_EXPORT bool mlx5dv_is_supported(ibv_device* /*device*/) { return settings().mlx5; }

NIC_MODEL_EXPORT ibv_context* ibv_open_device(ibv_device* device) {
  auto* opened = new Context();
  opened->owner = &nic();
  opened->nicIndex = static_cast<Device*>(device)->index;
  opened->sz = sizeof(verbs_context);
  opened->query_device_ex = queryExtended;
  opened->alloc_td = allocateThreadDomain;
  opened->dealloc_td = freeThreadDomain;
  opened->alloc_parent_domain = allocateParentDomain;
  ibv_context& context = opened->context;
  context.device = device;
  context.cmd_fd = -1;
  openEvents(*opened);
  context.num_comp_vectors = 1;
  context.abi_compat = __VERBS_ABI_IS_EXTENDED;  // NOLINT(performance-no-int-to-ptr)
  context.ops.post_send = postSend;
  context.ops.post_recv = postReceive;
  context.ops.poll_cq = pollCq;
  context.ops.req_notify_cq = armCq;
  return &context;
}

NIC_MODEL_EXPORT int ibv_close_device(ibv_context* context) {
  if (isInherited(context)) return 0;
  closeEvents(contextOf(context));
  const Lock lock;
  if (const unsigned users = contextOf(context).users)
    bug("%s was closed while %u of its domains, channels and CQs were left", context->device->name, users);
  delete &contextOf(context);
  return 0;
}

NIC_MODEL_EXPORT int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
  ibv_device_attr& device = *device_attr = {};
  std::snprintf(device.fw_ver, sizeof device.fw_ver, "model");
  device.node_guid = device.sys_image_guid = gidOf(contextOf(context).nicIndex, 1, 0)->gid.global.interface_id;
  device.vendor_id = 0x02c9;
  device.vendor_part_id = 4129;  // ConnectX-7
  device.max_mr_size = UINT64_MAX;
  device.page_size_cap = ~(kPageBytes - 1);
  device.max_qp = (1 << kSerialBits) - 2;
  device.max_qp_wr = kMaxQueueBlocks;  // As on hardware, far more than a queue of large entries can hold.
  device.max_srq_wr = kMaxQueueBlocks - 1;
  device.max_sge = device.max_sge_rd = device.max_srq_sge = kMaxSges;
  device.max_cqe = kMaxCqEntries;
  device.max_cq = device.max_mr = device.max_pd = device.max_ah = device.max_srq = 1 << 23;
  device.max_qp_rd_atom = device.max_qp_init_rd_atom = kMaxReadsAndAtomics;
  device.max_res_rd_atom = device.max_qp * kMaxReadsAndAtomics;
  device.atomic_cap = settings().atomics ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE;
  device.max_pkeys = kPkeyTableLength;
  device.phys_port_cnt = settings().ports;
  return 0;
}

NIC_MODEL_EXPORT int ibv_query_port(ibv_context* context, uint8_t port_num, _compat_ibv_port_attr* port_attr) {
  if (!isPort(port_num)) return EINVAL;
  const Lock lock;
  const unsigned nicIndex = contextOf(context).nicIndex;
  const bool up = isPortUp(nicIndex, port_num), roce = isRoce(nicIndex);
  ibv_port_attr port{};  // NOLINT(bugprone-invalid-enum-default-initialization)
  port.state = up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
  port.phys_state = up ? 5 : 3;  // LinkUp or Disabled
  port.max_mtu = IBV_MTU_4096;
  port.active_mtu = activeMtu(nicIndex);
  port.gid_tbl_len = kGidTableLength;
  port.pkey_tbl_len = kPkeyTableLength;
  port.max_msg_sz = settings().maxMessage;
  port.lid = up && !roce ? lidOf(nicIndex, port_num) : 0;
  setSpeed(port, settings().speeds[nicIndex]);
  port.link_layer = roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
  port.flags = roce ? IBV_QPF_GRH_REQUIRED : 0;
  std::memcpy(port_attr, &port, offsetof(ibv_port_attr, port_cap_flags2));  // The older structure ends there.
  return 0;
}

NIC_MODEL_EXPORT int ibv_query_pkey(ibv_context* /*context*/, uint8_t port_num, int index, __be16* pkey) {
  if (!isPort(port_num) || index < 0 || std::cmp_greater_equal(index, kPkeyTableLength)) return -1;
  *pkey = htobe16(settings().pkeys[index]);
  return 0;
}

// NOLINTNEXTLINE(clang-diagnostic-reserved-*)
NIC_MODEL_EXPORT int _ibv_query_gid_ex(ibv_context* context, uint32_t port_num, uint32_t gid_index,
                                       ibv_gid_entry* entry, uint32_t flags, size_t entry_size) {
  if (!isPort(port_num) || gid_index >= kGidTableLength || flags != 0 || entry_size < sizeof *entry) return EINVAL;
  const std::optional<ibv_gid_entry> found = gidOf(contextOf(context).nicIndex, port_num, gid_index);
  if (!found) return ENODATA;
  *entry = *found;
  return 0;
}
// NOLINTEND(readability-identifier-naming)

}  // namespace nic_model
