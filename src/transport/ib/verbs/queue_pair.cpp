#include "transport/ib/verbs/queue_pair.hpp"

#include "base/file.hpp"

namespace weft::detail::ib {

QueuePair::QueuePair(const Port& port, Shape shape) : port_(port), shape_(shape) {
  const Nic& nic = *port.nic;
  const auto makeCompletionQueue = [&](uint32_t entries, ibv_comp_channel* events) {
    return nic.own(verbs().ibv_create_cq(nic.context(), static_cast<int>(entries), nullptr, events, 0),
                   verbs().ibv_destroy_cq, text("make a completion queue of {} entries", entries));
  };
  sent_ = makeCompletionQueue(shape.completions, nullptr);
  if (shape.receives > 0) {
    const ReservedStandardDescriptors reserved;
    events_ = nic.own(verbs().ibv_create_comp_channel(nic.context()), verbs().ibv_destroy_comp_channel,
                      "make a completion channel");
    received_ = makeCompletionQueue(shape.receives, events());
  }

  // No call tells how much a NIC can inline, and inlining makes each entry larger, so that fewer fit.
  ibv_qp* made = nullptr;
  for (const uint32_t bytes : {kInlineBytes, kInlineBytes / 2, 0U}) {
    ibv_qp_init_attr wanted{};
    wanted.qp_type = IBV_QPT_RC;
    wanted.send_cq = sent();
    wanted.recv_cq = received_ ? received() : sent();
    wanted.cap = {shape.sends, shape.receives, 1, 1, bytes};
    made = verbs().ibv_create_qp(nic.domain(), &wanted);
    inlineBytes_ = std::min(wanted.cap.max_inline_data, kInlineBytes);
    if (made != nullptr || errno != EINVAL) break;
  }
  pair_ = nic.own(made, verbs().ibv_destroy_qp, "make a queue pair (see maxSendWr and maxRecvWr)");
  address_ = PairAddress::of(*pair_);
}

}  // namespace weft::detail::ib
