#pragma once

// libibverbs and libmlx5, loaded at run time so that the library also loads on hosts without them, and their errors.

#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>

#include <string>

#include "base/errors.hpp"
#include "base/per_process.hpp"

namespace weft::detail::ib {

// clang-format off
#define WEFT_VERBS_FUNCTIONS(X) \
  X(_ibv_query_gid_ex) X(ibv_ack_async_event) X(ibv_ack_cq_events) X(ibv_alloc_pd) X(ibv_close_device) \
  X(ibv_create_ah) X(ibv_create_comp_channel) X(ibv_create_cq) X(ibv_create_qp) X(ibv_create_srq) X(ibv_dealloc_pd) \
  X(ibv_dereg_mr) X(ibv_destroy_ah) X(ibv_destroy_comp_channel) X(ibv_destroy_cq) X(ibv_destroy_qp) \
  X(ibv_destroy_srq) X(ibv_fork_init) X(ibv_free_device_list) X(ibv_get_async_event) X(ibv_get_cq_event) \
  X(ibv_get_device_list) X(ibv_modify_qp) X(ibv_open_device) X(ibv_query_device) X(ibv_query_pkey) X(ibv_query_port) \
  X(ibv_reg_dmabuf_mr) X(ibv_reg_mr_iova2)
#define WEFT_MLX5_FUNCTIONS(X) X(mlx5dv_create_cq) X(mlx5dv_create_qp) X(mlx5dv_init_obj) X(mlx5dv_is_supported)
// clang-format on

#undef ibv_query_port                                         // Its wrapper names the symbol.
#define WEFT_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)

struct Verbs {
  WEFT_VERBS_FUNCTIONS(WEFT_DECLARE)
  std::string problem;  ///< Why it cannot be used; empty if it can.
};

struct Mlx5 {
  WEFT_MLX5_FUNCTIONS(WEFT_DECLARE)
  std::string problem;
};

#undef WEFT_DECLARE

/// The first call of each loads its library.
const Verbs& verbs();
const Mlx5& mlx5();

/// Throws an error that adds what to do about `code`, an `errno`. `action` completes "could not ...".
[[noreturn]] void throwRefusal(int code, std::string_view nic, std::string_view action);

/// A forked child shares its parent's objects, so only their maker destroys them.
template <class Object>
struct Destroyer {
  void operator()(Object* object) const {
    if (maker == ownProcess()) destroy(object);
  }

  int (*destroy)(Object*) = nullptr;
  pid_t maker = ownProcess();
};

template <class Object>
using Owned = std::unique_ptr<Object, Destroyer<Object>>;

/// Takes what a call of verbs has made, or throws if that is null.
template <class Object>
Owned<Object> own(Object* made, int (*destroy)(Object*), std::string_view nic, std::string_view action) {
  if (made == nullptr) throwRefusal(errno, nic, action);
  return {made, {destroy}};
}

/// A completion with an error.
struct Failure {
  /// From an mlx5 completion entry.
  static Failure ofSyndrome(uint8_t syndrome, uint8_t vendorCode);

  /// What happened, and what to try.
  std::string describe() const;

  ibv_wc_status status;
  uint32_t vendorCode;
};

}  // namespace weft::detail::ib
