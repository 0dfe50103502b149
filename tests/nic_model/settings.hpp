#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace nic_model {

/// An address has room for this many ports, over all of a process's NICs.
constexpr unsigned kMaxPorts = 32;
constexpr unsigned kPkeyTableLength = 4;

/// The environment variable NIC_MODEL, such as "seed=3,link=roce". Each comment starts with the key.
struct Settings {
  uint64_t seed = 0;             ///< seed: delays and reorders, unless 0.
  uint64_t nics = 2;             ///< nics
  uint64_t ports = 1;            ///< ports: of each NIC.
  uint64_t portsDown = 0;        ///< down: the ports from 1 to this are down.
  bool roce = false;             ///< link: ib or roce.
  uint64_t roceNics = 0;         ///< roce_nics: a bit for each NIC that uses RoCE whatever `link` says.
  uint64_t rails = 1;            ///< rails: NIC n reaches only those on its rail, r = n % rails, and is in 10.r.0.0/16.
  std::vector<uint64_t> speeds;  ///< speeds: of each NIC in Gb/s, as in 100:400. The rest have 200.
  std::vector<uint64_t> pkeys =
      std::vector<uint64_t>(kPkeyTableLength, 0xffff);  ///< pkeys: the table, as in 7fff:8001.
  bool onDemand = false;                                ///< odp: has on-demand paging, which needs no pinning.
  bool onlyLinkLocalGids = false;                       ///< gids: link-local or all.
  bool mlx5 = true;                                     ///< mlx5: has direct verbs.
  bool dc = true;                                       ///< dc: has dynamic connections.
  bool atomics = true;                                  ///< atomics
  bool dmabuf = true;                                   ///< dmabuf
  bool peerMemory = true;                               ///< peermem: can pin GPU memory by its address.
  bool junk = false;                                    ///< junk: a direct CQ starts as random bytes.
  uint64_t maxMessage = 1 << 30;                        ///< max_message
  uint64_t maxInline = 828;                             ///< max_inline: the most that a queue pair may ask for.
  uint64_t memlock = UINT64_MAX;                        ///< memlock: bytes of host regions before ENOMEM.
  uint64_t unpinnable = 0;                              ///< unpinnable: host regions of this length get EFAULT.
  uint64_t retryMilliseconds = 500;                     ///< retry_ms: until a silent peer becomes an error.
  std::string sysfs = "/nonexistent/nic";               ///< sysfs: a NIC's ibdev_path is its name in this folder.
};

Settings readSettings();

}  // namespace nic_model
