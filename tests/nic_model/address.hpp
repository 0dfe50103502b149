// How ports are named, and how a name leads to a process.
//
// Each process owns a node number of 20 bits. Half of it is in every LID, GID and MAC of the process, and the other
// half in every queue pair's number, so the two together name one socket.
#pragma once

#include <infiniband/mlx5dv.h>

#include <cstdint>
#include <optional>

namespace nic_model {

constexpr unsigned kNodeBits = 20;
constexpr unsigned kSerialBits = 14;  ///< The part of a queue pair's number that is unique within the process.
constexpr unsigned kGidTableLength = 8;

/// A queue pair anywhere. RoCE ports have a LID too, which only the model sees.
struct Destination {
  uint16_t lid;  ///< 0 if no port has the address that was given.
  uint32_t qpn;

  /// Empty if the address leads nowhere.
  std::optional<uint32_t> node() const;
};

uint32_t qpNumber(uint32_t serial);
uint16_t lidOf(unsigned nicIndex, unsigned port);
/// Whether a packet can get from the one port to the other.
bool areConnected(uint16_t lid, uint16_t otherLid);
bool isRoce(unsigned nicIndex);
ibv_mtu activeMtu(unsigned nicIndex);

/// Empty where the table is.
std::optional<ibv_gid_entry> gidOf(unsigned nicIndex, unsigned port, unsigned index);

/// Builds the address vector as the provider lays it out, or returns an errno.
int makeAddressVector(unsigned nicIndex, const ibv_ah_attr& attributes, mlx5_wqe_av& vector);

/// Checks everything in a vector but its key and its queue pair, and returns the LID that it leads to.
uint16_t resolveAddressVector(unsigned nicIndex, const mlx5_wqe_av& vector);

}  // namespace nic_model
