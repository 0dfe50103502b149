// A small driver for the model's own tests, made from verbs calls and the setters of mlx5dv.h.
#pragma once

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <infiniband/mlx5dv.h>
#include <sched.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "control.hpp"

#undef ibv_query_port

/// A function of the model, found by its soname as the product finds it.
#define MODEL(name) reinterpret_cast<decltype(&(name))>(nic_model::test::find(#name))

// NOLINTBEGIN(bugprone-invalid-enum-default-initialization): verbs wants its unused fields zeroed
namespace nic_model::test {

/// From the build's lib folder, which lies beside this program's.
inline void* load(const std::string& file) {
  char program[4096] = {};
  const std::string path = readlink("/proc/self/exe", program, sizeof program - 1) > 0 ? program : "";
  return dlopen((path.substr(0, path.rfind('/')) + "/../lib/" + file).c_str(), RTLD_NOW);
}

inline void* find(const char* name) {
  static void* const library = load("libnic_model.so") ? dlopen("libmlx5.so.1", RTLD_NOW) : nullptr;
  return dlsym(library, name);
}

template <class Condition>
void waitUntil(Condition condition) {
  const auto limit = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > limit) std::_Exit(2);
    sched_yield();
  }
}

constexpr unsigned kAllAccess =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
constexpr uint64_t kIovaTag = 7ULL << 48, kDcKey = 0x1122334455667788;
constexpr size_t kWords = 1 << 17;

enum class Kind { Host, Direct, Initiator, Target };

/// What one end tells the other.
struct Card {
  ibv_ah_attr address;
  uint32_t qpn, rkey;
  uint64_t iova;
};

/// A queue pair with a NIC and a region of its own.
struct End {
  explicit End(Kind kind = Kind::Host, int nicIndex = 0, uint32_t depth = 64) : kind(kind) {
    ibv_device** devices = MODEL(ibv_get_device_list)(nullptr);
    context = MODEL(ibv_open_device)(devices[nicIndex]);
    MODEL(ibv_free_device_list)(devices);
    pd = MODEL(ibv_alloc_pd)(context);
    mr = MODEL(ibv_reg_mr_iova2)(pd, words.data(), kWords * 8, iova(0), kAllAccess);
    channel = MODEL(ibv_create_comp_channel)(context);
    createQueues(depth);
    ibv_qp_attr to{.qp_state = IBV_QPS_INIT, .qp_access_flags = kAllAccess, .port_num = 1};
    modify(to, IBV_QP_PKEY_INDEX | IBV_QP_PORT | (kind == Kind::Initiator ? 0 : IBV_QP_ACCESS_FLAGS));
    to = {.qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_1024, .ah_attr = card().address};
    if (kind == Kind::Target) modify(to, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER);
  }
  End(const End&) = delete;
  ~End() {
    int errors = MODEL(ibv_destroy_qp)(qp) | MODEL(ibv_destroy_cq)(cq) | MODEL(ibv_destroy_comp_channel)(channel);
    if (ah) errors |= MODEL(ibv_destroy_ah)(ah);
    if (srq) errors |= MODEL(ibv_destroy_srq)(srq);
    if (parent) errors |= MODEL(ibv_dealloc_pd)(parent);
    if (td) errors |= ibv_dealloc_td(td);
    if (mr) errors |= MODEL(ibv_dereg_mr)(mr);
    EXPECT_EQ(errors || MODEL(ibv_dealloc_pd)(pd) || MODEL(ibv_close_device)(context), false);
  }

  void createQueues(uint32_t depth) {
    ibv_qp_init_attr_ex asked{.cap = {depth, 0, 1, 0, 0}, .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd};
    asked.qp_type = kind == Kind::Host || kind == Kind::Direct ? IBV_QPT_RC : IBV_QPT_DRIVER;
    mlx5dv_qp_init_attr extra{MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS, MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE};
    if (asked.qp_type == IBV_QPT_DRIVER) extra.comp_mask |= MLX5DV_QP_INIT_ATTR_MASK_DC;
    extra.dc_init_attr = {kind == Kind::Target ? MLX5DV_DCTYPE_DCT : MLX5DV_DCTYPE_DCI, {kDcKey}};
    if (kind == Kind::Host) {
      cq = MODEL(ibv_create_cq)(context, depth, this, channel, 0);
      ibv_qp_init_attr plain{nullptr, cq, cq, nullptr, {depth, 4, 1, 1, 32}, IBV_QPT_RC, 0};
      qp = MODEL(ibv_create_qp)(pd, &plain);
      return;
    }
    if (kind == Kind::Target) {
      ibv_srq_init_attr shared{nullptr, {1, 1, 0}};
      asked.srq = srq = MODEL(ibv_create_srq)(pd, &shared);
      cq = MODEL(ibv_create_cq)(context, 1, nullptr, nullptr, 0);
    } else {
      createParentDomain();
      ibv_cq_init_attr_ex cqAsked{
          .cqe = depth - 1, .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN, .parent_domain = parent};
      cqAsked.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD;
      cq = ibv_cq_ex_to_cq(MODEL(mlx5dv_create_cq)(context, &cqAsked, nullptr));
      asked.pd = parent;
      asked.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
      asked.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    }
    asked.send_cq = asked.recv_cq = cq;
    qp = MODEL(mlx5dv_create_qp)(context, &asked, &extra);
    mlx5dv_obj objects{.qp = {qp, &queue}, .cq = {cq, &completions}};
    if (parent) MODEL(mlx5dv_init_obj)(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ);
  }

  void createParentDomain() {
    ibv_td_init_attr plain{};
    td = ibv_alloc_td(context, &plain);
    ibv_parent_domain_init_attr asked{pd, td, IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS};
    asked.alloc = [](ibv_pd*, void*, size_t size, size_t alignment, uint64_t) {
      return std::memset(std::aligned_alloc(alignment, size), 0, size);
    };
    asked.free = [](ibv_pd*, void*, void* memory, uint64_t) { std::free(memory); };
    parent = ibv_alloc_parent_domain(context, &asked);
  }

  void modify(ibv_qp_attr to, int mask) { EXPECT_EQ(MODEL(ibv_modify_qp)(qp, &to, mask | IBV_QP_STATE), 0); }

  Card card() const {
    ibv_port_attr port{};
    MODEL(ibv_query_port)(context, 1, reinterpret_cast<_compat_ibv_port_attr*>(&port));
    const bool roce = port.link_layer == IBV_LINK_LAYER_ETHERNET;
    const uint8_t index = roce ? 3 : 0;
    ibv_gid_entry gid{};
    MODEL(_ibv_query_gid_ex)(context, 1, index, &gid, 0, sizeof gid);
    return {{{gid.gid, 0, index, 64, 0}, port.lid, 0, 0, 0, roce, 1}, qp->qp_num, mr->rkey, iova(0)};
  }

  void connect(const Card& to, uint32_t firstPsn = 5) {
    peer = to;
    if (kind == Kind::Target) return;
    const int reliable = IBV_QP_AV | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    ibv_qp_attr next{.qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_1024, .rq_psn = 5, .sq_psn = firstPsn};
    next.dest_qp_num = peer.qpn;
    next.ah_attr = peer.address;
    next.max_rd_atomic = next.max_dest_rd_atomic = 16;
    modify(next, IBV_QP_PATH_MTU | (kind == Kind::Initiator ? 0 : reliable));
    next.qp_state = IBV_QPS_RTS;
    modify(next, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
    if (kind != Kind::Initiator) return;
    mlx5dv_obj objects{.ah = {ah = MODEL(ibv_create_ah)(pd, &peer.address), &vector}};
    MODEL(mlx5dv_init_obj)(&objects, MLX5DV_OBJ_AH);
  }

  uint64_t iova(size_t word) const { return reinterpret_cast<uintptr_t>(words.data() + word) | kIovaTag; }
  uint64_t load(size_t word) const { return __atomic_load_n(&words[word], __ATOMIC_ACQUIRE); }

  /// `local` and `remote` count words. A compare-and-swap expects 0. Returns an errno.
  int post(ibv_wr_opcode opcode, size_t local, size_t remote, uint32_t bytes, unsigned flags, uint64_t operand = 0) {
    ibv_sge sge{iova(local) & ~(flags & IBV_SEND_INLINE ? kIovaTag : 0), bytes, mr->lkey};
    ibv_send_wr wr{.sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = flags}, *refused = nullptr;
    wr.imm_data = operand;
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
      wr.wr.atomic = {peer.iova + remote * 8, opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? 0 : operand, operand, peer.rkey};
    } else {
      wr.wr.rdma = {peer.iova + remote * 8, peer.rkey};
    }
    if (kind == Kind::Host) return ibv_post_send(qp, &wr, &refused);
    build(wr);
    ring();
    return 0;
  }

  void build(const ibv_send_wr& wr) {
    alignas(64) uint8_t entry[128] = {};
    size_t size = sizeof(mlx5_wqe_ctrl_seg);
    const auto add = [&]<class Segment>(const Segment& segment) {
      std::memcpy(entry + std::exchange(size, size + sizeof segment), &segment, sizeof segment);
    };
    if (mlx5_wqe_av* av = vector.av) {
      mlx5_wqe_datagram_seg to{};
      mlx5dv_set_dgram_seg(&to, dcKey, peer.qpn, 1, av->stat_rate_sl, av->fl_mlid, be16toh(av->rlid), av->rmac,
                           av->tclass, av->hop_limit, be32toh(av->grh_gid_fl), av->rgid);
      add(to);
    }
    add(mlx5_wqe_raddr_seg{htobe64(wr.wr.rdma.remote_addr), htobe32(peer.rkey), 0});
    uint8_t opcode = wr.opcode == IBV_WR_RDMA_READ ? MLX5_OPCODE_RDMA_READ : MLX5_OPCODE_RDMA_WRITE;
    if (wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
      opcode = wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? MLX5_OPCODE_ATOMIC_CS : MLX5_OPCODE_ATOMIC_FA;
      add(mlx5_wqe_atomic_seg{htobe64(wr.wr.atomic.swap), 0});
    }
    mlx5_wqe_data_seg data{};
    mlx5dv_set_data_seg(&data, wr.sg_list->length, wr.sg_list->lkey, wr.sg_list->addr);
    if (wr.send_flags & IBV_SEND_INLINE) {
      data.byte_count |= htobe32(MLX5_INLINE_SEG);
      std::memcpy(reinterpret_cast<char*>(&data) + 4, &words[(wr.sg_list->addr - (iova(0) - kIovaTag)) / 8], 8);
    }
    add(data);
    const uint8_t flags = (wr.send_flags & IBV_SEND_SIGNALED ? MLX5_WQE_CTRL_CQ_UPDATE : 0) |
                          (wr.send_flags & IBV_SEND_FENCE ? MLX5_WQE_CTRL_FENCE : 0);
    mlx5dv_set_ctrl_seg(reinterpret_cast<mlx5_wqe_ctrl_seg*>(entry), produced, opcode, 0, qp->qp_num, flags, size / 16,
                        0, 0);
    entry[corruptByte] ^= corruptBits;
    std::memcpy(&doorbell, entry, 8);
    lastEntry = produced;
    for (size_t done = 0; done < size; done += 64) std::memcpy(block(produced++), entry + done, 64);
  }

  uint8_t* block(uint32_t index) const { return static_cast<uint8_t*>(queue.sq.buf) + index % queue.sq.wqe_cnt * 64; }

  void ring() {
    __atomic_store_n(&queue.dbrec[MLX5_SND_DBR], htobe32(produced), __ATOMIC_RELEASE);
    __atomic_store_n(static_cast<uint64_t*>(queue.bf.reg), doorbell, __ATOMIC_RELEASE);
  }

  /// Waits for the next completion, and returns its ibv_wc_status, or a direct queue's syndrome.
  int complete() {
    if (kind == Kind::Host) {
      waitUntil([&] { return ibv_poll_cq(cq, 1, &wc) == 1; });
      return wc.status;
    }
    auto* cqe = static_cast<mlx5_err_cqe*>(completions.buf) + consumed % completions.cqe_cnt;
    const unsigned owner = consumed++ / completions.cqe_cnt % 2;
    waitUntil([&] {
      const uint64_t last = __atomic_load_n(reinterpret_cast<uint64_t*>(cqe) + 7, __ATOMIC_ACQUIRE) >> 56;
      return last >> 4 != MLX5_CQE_INVALID && (last & 1) == owner;
    });
    completedEntry = be16toh(cqe->wqe_counter);
    return cqe->op_own >> 4 == MLX5_CQE_REQ ? 0 : cqe->syndrome;
  }

  int run(ibv_wr_opcode opcode, size_t local, size_t remote, uint32_t bytes, uint64_t operand = 0) {
    return post(opcode, local, remote, bytes, IBV_SEND_SIGNALED, operand) ? -1 : complete();
  }

  const Kind kind;
  std::vector<uint64_t> words = std::vector<uint64_t>(kWords);
  Card peer{};
  ibv_context* context = nullptr;
  ibv_pd *pd = nullptr, *parent = nullptr;
  ibv_td* td = nullptr;
  ibv_mr* mr = nullptr;
  ibv_comp_channel* channel = nullptr;
  ibv_cq* cq = nullptr;
  ibv_srq* srq = nullptr;
  ibv_qp* qp = nullptr;
  ibv_ah* ah = nullptr;
  ibv_wc wc{};
  mlx5dv_qp queue{};
  mlx5dv_cq completions{};
  mlx5dv_ah vector{};
  uint64_t dcKey = kDcKey, doorbell = 0;
  uint16_t produced = 0, lastEntry = 0, completedEntry = 0;
  uint32_t consumed = 0;
  uint8_t corruptByte = 0, corruptBits = 0;  ///< Flipped in each entry.
};

inline Kind peerOf(Kind kind) { return kind == Kind::Initiator ? Kind::Target : Kind::Host; }

struct Pair {
  explicit Pair(Kind kind = Kind::Host, uint32_t depth = 64) : from(kind, 0, depth), to(peerOf(kind), 1) {
    from.connect(to.card());
    to.connect(from.card());
  }
  End from, to;
};

}  // namespace nic_model::test
// NOLINTEND(bugprone-invalid-enum-default-initialization)
