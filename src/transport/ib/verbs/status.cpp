#include "transport/ib/verbs/status.hpp"

#include <infiniband/mlx5dv.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace weft::detail::ib {

namespace {

struct Meaning {
  ibv_wc_status status;
  int syndrome;
  const char* name;
  const char* advice;
};

constexpr const char* kSeeTheKernelsLog = "The kernel's log (dmesg) may say more";

constexpr std::array kMeanings{
    Meaning{IBV_WC_RETRY_EXC_ERR, MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR, "transport retries exceeded",
            "The peer's NIC does not answer. Check the link and WEFT_IB_GID_INDEX, raise WEFT_IB_TIMEOUT on a large or "
            "busy fabric, or use TCP with WEFT_IB_DISABLE=1"},
    Meaning{IBV_WC_REM_ACCESS_ERR, MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR, "remote access error",
            "Its memory is read-only or no longer registered; the owner must keep its RegisteredMemory while peers use "
            "it"},
    Meaning{IBV_WC_LOC_PROT_ERR, MLX5_CQE_SYNDROME_LOCAL_PROT_ERR, "local protection error",
            "The local memory is no longer registered, or PCI access control (ACS) or the IOMMU keeps the NIC from the "
            "GPU; WEFT_IB_GPU_DIRECT=off avoids the latter"},
    Meaning{IBV_WC_REM_OP_ERR, MLX5_CQE_SYNDROME_REMOTE_OP_ERR, "remote operation error",
            "The peer's NIC could not reach the memory. If that is a GPU's, check PCI access control (ACS) and the "
            "IOMMU there, or set WEFT_IB_GPU_DIRECT=off"},
    Meaning{IBV_WC_REM_INV_REQ_ERR, MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR, "remote invalid request",
            "If the peer's NIC has no atomics, set WEFT_IBV_MODE=host-no-atomic. Also check that both ports have one "
            "MTU"},
    Meaning{IBV_WC_RNR_RETRY_EXC_ERR, MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR, "receiver not ready", kSeeTheKernelsLog},
    Meaning{IBV_WC_WR_FLUSH_ERR, MLX5_CQE_SYNDROME_WR_FLUSH_ERR, "work request flushed",
            "The queue pair had failed before, perhaps with its port. The kernel's log (dmesg) may say more"},
    Meaning{IBV_WC_LOC_LEN_ERR, MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR, "local length error", kSeeTheKernelsLog},
    Meaning{IBV_WC_LOC_QP_OP_ERR, MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR, "local operation error", kSeeTheKernelsLog},
    Meaning{IBV_WC_LOC_ACCESS_ERR, MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR, "local access error", kSeeTheKernelsLog},
    Meaning{IBV_WC_BAD_RESP_ERR, MLX5_CQE_SYNDROME_BAD_RESP_ERR, "bad response", kSeeTheKernelsLog},
    Meaning{IBV_WC_REM_ABORT_ERR, MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR, "remote abort", kSeeTheKernelsLog},
    Meaning{IBV_WC_GENERAL_ERR, -1, "general error", kSeeTheKernelsLog}};

/// The last stands for all that are not listed.
template <class Value>
const Meaning& meaningOf(Value value, Value Meaning::* field) {
  return *std::ranges::find(kMeanings.begin(), kMeanings.end() - 1, value, field);
}

}  // namespace

Failure Failure::ofSyndrome(uint8_t syndrome, uint8_t vendorCode) {
  return {meaningOf<int>(syndrome, &Meaning::syndrome).status, vendorCode};
}

std::string Failure::describe() const {
  const Meaning& meaning = meaningOf(status, &Meaning::status);
  return text("{} (status {}, vendor code {:#x}). {}", meaning.name, static_cast<int>(status), vendorCode,
              meaning.advice);
}

}  // namespace weft::detail::ib
