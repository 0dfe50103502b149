#include "transport/ib/verbs/verbs.hpp"

#include <sys/resource.h>

#include "base/library.hpp"
#include "base/settings.hpp"

namespace weft::detail::ib {

namespace {

/// Before Linux 5.12 a fork moves registered pages away from the NIC, unless the child is made to do without them.
bool isForkSafe(const Library& library) {
  constexpr int kUnneeded = 2;  // IBV_FORK_UNNEEDED, which like the function is new in rdma-core 35.
  int (*status)() = nullptr;
  return library.tryFind(status, "ibv_is_fork_initialized") && status() == kUnneeded;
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
    hint = " (the peer's address has no route from this port; see WEFT_IB_GID_INDEX and WEFT_HCA_DEVICES)";
  }
  throw IbError(text("{} could not {}{}", nic, action, hint), code);
}

}  // namespace weft::detail::ib
