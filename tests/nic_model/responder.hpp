#pragma once

#include <deque>
#include <map>
#include <set>
#include <utility>

#include "fabric.hpp"
#include "objects.hpp"

namespace nic_model {

/// A packet that has passed its checks.
struct Operation {
  Packet packet;
  Qp* qp;
  Memory target;  ///< Of this part.
};

/// The receiving half of every queue pair. Needs the NIC's lock.
///
/// Packets are checked in the order they were sent, and answered in that order. With a seed they are held in between,
/// and take effect in any order that the hardware allows.
class Responder {
 public:
  /// Each returns whether it did anything.
  bool serve(Link& link);
  bool advance();

  /// Carries out all that is held, after which any region or queue pair may go.
  void settle();
  void forget(Link& link);

 private:
  using Sender = std::pair<Link*, uint32_t>;

  struct Held : Operation {
    std::vector<std::byte> data;  ///< To be written, or the result.
    unsigned timesPassedOver = 0;
    bool done = false, hasResult = false;
  };

  /// What is held of one sender's packets.
  struct Flow {
    std::deque<Held> held;
    size_t heldBytes = 0;
    int64_t nextStep = 0;
    std::vector<Held> lingering;  ///< Writes that count as done, but have not reached GPU memory.
    size_t lingeringBytes = 0;
    int64_t landingTime = 0;
  };

  void take(Link& link, const Packet& packet, const std::byte* data);
  void hold(Link& link, const Operation& operation, const std::byte* data);
  void step(Link& link, Flow& flow, bool inOrder);
  void carryOut(Flow& flow, Held& held);
  static void maybeReadEarly(Flow& flow);
  static void land(Flow& flow);

  std::map<Sender, Flow> flows_;
  std::set<Sender> refused_;  ///< Nothing may take effect behind a packet that failed.
};

/// `data` is a write's bytes. `result` gets those of a read or an atomic, after finishGpuCopies at the latest.
void execute(const Operation& operation, const std::byte* data, std::byte* result);

/// Queues the answer, if the packet calls for one, and returns the room for its result.
std::byte* answer(Link& link, const Packet& packet, ibv_wc_status status);

}  // namespace nic_model
