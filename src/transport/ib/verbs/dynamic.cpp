#include "transport/ib/verbs/dynamic.hpp"

#include "transport/ib/verbs/queue_pair.hpp"

namespace weft::detail::ib {

namespace {

struct DynamicTargets {
  std::mutex mutex;
  std::map<std::tuple<uint64_t, uint8_t, uint8_t>, std::weak_ptr<const DynamicTarget>> byNicPortAndGid;
};

}  // namespace

void requireMlx5(const Port& port) {
  constexpr const char* kAdvice = "use the mode Host, or set WEFT_IBV_MODE=host";
  if (!mlx5().problem.empty()) {
    throwInvalid("the mode Device cannot be used: {}; install rdma-core's providers, or {}", mlx5().problem, kAdvice);
  }
  if (!mlx5().mlx5dv_is_supported(port.nic->context()->device)) {
    throwInvalid("the mode Device needs an mlx5 NIC (ConnectX-4 or later), which {} is not; {}", port.nic->name(),
                 kAdvice);
  }
}

std::shared_ptr<const DynamicTarget> DynamicTarget::of(const Port& port) {
  requireMlx5(port);
  auto& targets = perProcess<DynamicTargets>();
  const std::scoped_lock lock(targets.mutex);
  std::erase_if(targets.byNicPortAndGid, [](const auto& each) { return each.second.expired(); });
  std::weak_ptr<const DynamicTarget>& known = targets.byNicPortAndGid[{port.nic->id(), port.number, port.gidIndex}];
  std::shared_ptr<const DynamicTarget> target = known.lock();
  if (!target) known = target = std::make_shared<const DynamicTarget>(port);
  return target;
}

DynamicTarget::DynamicTarget(const Port& port) : nic_(port.nic) {
  completions_ = nic_->own(verbs().ibv_create_cq(nic_->context(), 1, nullptr, nullptr, 0), verbs().ibv_destroy_cq,
                           "make a completion queue");
  ibv_srq_init_attr shared{nullptr, {1, 1, 0}};
  receives_ = nic_->own(verbs().ibv_create_srq(nic_->domain(), &shared), verbs().ibv_destroy_srq,
                        "make a shared receive queue");

  ibv_qp_init_attr_ex wanted{};
  wanted.qp_type = IBV_QPT_DRIVER;
  wanted.send_cq = wanted.recv_cq = completions_.get();
  wanted.srq = receives_.get();
  wanted.comp_mask = IBV_QP_INIT_ATTR_PD;
  wanted.pd = nic_->domain();
  mlx5dv_qp_init_attr direct{};
  direct.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC;
  direct.dc_init_attr.dc_type = MLX5DV_DCTYPE_DCT;
  direct.dc_init_attr.dct_access_key = key_;
  pair_ =
      nic_->own(mlx5().mlx5dv_create_qp(nic_->context(), &wanted, &direct), verbs().ibv_destroy_qp, kMakeDynamicPair);
  startDynamicTarget(*pair_, port);
}

mlx5_wqe_av addressVector(const Port& port, const PortAddress& remote, uint32_t number, uint64_t key) {
  ibv_ah_attr route = port.routeTo(remote);
  const Owned<ibv_ah> handle = port.nic->own(verbs().ibv_create_ah(port.nic->domain(), &route), verbs().ibv_destroy_ah,
                                             "find the way to a peer");
  mlx5dv_ah inside{};
  mlx5dv_obj object{};
  object.ah = {handle.get(), &inside};
  port.nic->check(mlx5().mlx5dv_init_obj(&object, MLX5DV_OBJ_AH), "show an address vector");
  mlx5_wqe_av vector = *inside.av;
  vector.dqp_dct |= htobe32(number | MLX5_EXTENDED_UD_AV);
  vector.key.dc_key = htobe64(key);
  return vector;
}

}  // namespace weft::detail::ib
