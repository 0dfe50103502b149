#include "transport/ib/verbs/verbs.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <array>

#include "base/library.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"

namespace weft::detail::ib {

namespace {

/// Before Linux 5.12 a fork moves registered pages away from the NIC, unless the child is made to do without them.
bool isForkSafe(const Library& library) {
  constexpr int kUnneeded = 2;  // IBV_FORK_UNNEEDED, which like the function is new in rdma-core 35.
  int (*status)() = nullptr;
  return library.tryFind(status, "ibv_is_fork_initialized") && status() == kUnneeded;
}

struct Meaning {
  ibv_wc_status status;
  int syndrome;
  const char* name;
  const char* advice;
};

constexpr const char* kSeeTheKernelsLog = "The kernel's log (dmesg) may say more";

constexpr std::array kMeanings{
    Meaning{IBV_WC_RETRY_EXC_ERR, MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR, "transport retries exceeded",
            "The peer's NIC does not answer. Check its link and WEFT_IB_GID_INDEX, and whether the two NICs are on "
            "rails that reach each other (see WEFT_IB_RAIL_BITS). Raise WEFT_IB_TIMEOUT on a large or busy fabric, or "
            "use TCP with WEFT_IB_DISABLE=1"},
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

#define WEFT_FIND(name) library.find(loaded.name, #name);

const Verbs& verbs() {
  static const Verbs& functions = *new Verbs([] {
    Verbs loaded;
    Library library(settings::kVerbsLibrary.string());
    WEFT_VERBS_FUNCTIONS(WEFT_FIND)
    if (!library.problem().empty()) {
      loaded.problem = library.problem() + "; install rdma-core 34 or later, or name it in WEFT_IBV_SO";
    } else if (!isForkSafe(library)) {
      loaded.ibv_fork_init();
    }
    return loaded;
  }());
  return functions;
}

const Mlx5& mlx5() {
  static const Mlx5& functions = *new Mlx5([] {
    Mlx5 loaded;
    Library library("libmlx5.so.1");
    WEFT_MLX5_FUNCTIONS(WEFT_FIND)
    loaded.problem = library.problem();
    return loaded;
  }());
  return functions;
}

#undef WEFT_FIND

void throwRefusal(int code, std::string_view nic, std::string_view action) {
  std::string hint;
  rlimit locked{};
  getrlimit(RLIMIT_MEMLOCK, &locked);
  if ((code == ENOMEM || code == EPERM) && locked.rlim_cur != RLIM_INFINITY) {
    hint = text(
        " (this process may lock only {} KiB; raise that with `ulimit -l unlimited`, or for Docker with `--ulimit "
        "memlock=-1`)",
        locked.rlim_cur >> 10U);
  } else if (code == ETIMEDOUT || code == ENETUNREACH || code == EHOSTUNREACH) {
    hint =
        " (the peer's address has no route from this port; see WEFT_IB_GID_INDEX, WEFT_IB_RAIL_BITS and "
        "WEFT_HCA_DEVICES)";
  }
  throw IbError(text("{} could not {}{}", nic, action, hint), code);
}

Failure Failure::ofSyndrome(uint8_t syndrome, uint8_t vendorCode) {
  return {meaningOf<int>(syndrome, &Meaning::syndrome).status, vendorCode};
}

std::string Failure::describe() const {
  const Meaning& meaning = meaningOf(status, &Meaning::status);
  return text("{} (status {}, vendor code {:#x}). {}", meaning.name, static_cast<int>(status), vendorCode,
              meaning.advice);
}

}  // namespace weft::detail::ib
