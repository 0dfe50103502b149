#pragma once

// The types and constants of <rocshmem/rocshmem.hpp>.

#include <array>
#include <cstddef>
#include <weft/device/target.hpp>

#define ROCSHMEM_MAJOR_VERSION 1
#define ROCSHMEM_MINOR_VERSION 4
#define ROCSHMEM_MAX_NAME_LEN 64
#define ROCSHMEM_UNIQUE_ID_BYTES 128
// Programs choose their calls by these, so they give the release of rocSHMEM whose names are offered.
#define ROCSHMEM_VENDOR_MAJOR_VERSION 3
#define ROCSHMEM_VENDOR_MINOR_VERSION 4
#define ROCSHMEM_VENDOR_PATCH_VERSION 0
#define ROCSHMEM_VERSION "3.4.0"
#define ROCSHMEM_VENDOR_STRING "Weft, as rocSHMEM " ROCSHMEM_VERSION

// Each file has its own copy of the functions and objects, so that kernels need no relocatable device code.
#define WEFT_ROCSHMEM_HOST [[maybe_unused]] static inline
#if WEFT_COMPILES_KERNELS
#define WEFT_ROCSHMEM_DEVICE [[maybe_unused]] static __device__ inline
#define WEFT_ROCSHMEM_BOTH [[maybe_unused]] static __host__ __device__ inline
#else
#define WEFT_ROCSHMEM_DEVICE WEFT_ROCSHMEM_HOST
#define WEFT_ROCSHMEM_BOTH WEFT_ROCSHMEM_HOST
#endif
// A pointer that holds a number cannot be constexpr.
#if WEFT_ON_GPU
#define WEFT_ROCSHMEM_CONSTANT [[maybe_unused]] static __device__ const
#else
#define WEFT_ROCSHMEM_CONSTANT [[maybe_unused]] static const
#endif

namespace weft::detail::rocshmem {

// A team's handle holds the id of a `HeapTeam`. That of the shared team is not known before the start, so a number
// that no team has stands for it.
inline constexpr uint64_t kWorldTeam = 1;
inline constexpr uint64_t kSharedTeam = ~uint64_t{0};

}  // namespace weft::detail::rocshmem

// NOLINTBEGIN(readability-identifier-naming, performance-no-int-to-ptr): rocSHMEM's names, whose pointers hold numbers
namespace rocshmem {

#if !defined(VERSION)  // Build systems define it for their programs.
inline constexpr char VERSION[] = ROCSHMEM_VERSION;
#endif

using rocshmem_team_t = uint64_t*;

WEFT_ROCSHMEM_CONSTANT rocshmem_team_t ROCSHMEM_TEAM_INVALID = nullptr;
WEFT_ROCSHMEM_CONSTANT rocshmem_team_t ROCSHMEM_TEAM_WORLD =
    reinterpret_cast<rocshmem_team_t>(weft::detail::rocshmem::kWorldTeam);
WEFT_ROCSHMEM_CONSTANT rocshmem_team_t ROCSHMEM_TEAM_SHARED =
    reinterpret_cast<rocshmem_team_t>(weft::detail::rocshmem::kSharedTeam);

struct rocshmem_ctx {
  void* ctx_opaque;   ///< One more than the index of its `HeapContext`.
  void* team_opaque;  ///< Its team's handle.
};
using rocshmem_ctx_t = rocshmem_ctx;

WEFT_DEVICE_INLINE bool operator==(rocshmem_ctx_t a, rocshmem_ctx_t b) {
  return a.ctx_opaque == b.ctx_opaque && a.team_opaque == b.team_opaque;
}
WEFT_DEVICE_INLINE bool operator!=(rocshmem_ctx_t a, rocshmem_ctx_t b) { return !(a == b); }

WEFT_ROCSHMEM_CONSTANT rocshmem_ctx_t ROCSHMEM_CTX_INVALID{nullptr, nullptr};
WEFT_ROCSHMEM_CONSTANT rocshmem_ctx_t ROCSHMEM_CTX_DEFAULT{reinterpret_cast<void*>(1),
                                                           reinterpret_cast<void*>(weft::detail::rocshmem::kWorldTeam)};

// The options of a context and of a team are only hints.
enum {
  ROCSHMEM_CTX_ZERO = 0,
  ROCSHMEM_CTX_NOSTORE = 1,
  ROCSHMEM_CTX_SERIALIZED = 2,
  ROCSHMEM_CTX_WG_PRIVATE = 4,
  ROCSHMEM_CTX_SHARED = 8
};
enum rocshmem_team_configs { ROCSHMEM_TEAM_DEFAULT_CONFIGS, ROCSHMEM_TEAM_NUM_CONTEXTS };
struct rocshmem_team_config_t {
  int num_contexts;
};

enum rocshmem_cmps {
  ROCSHMEM_CMP_EQ,
  ROCSHMEM_CMP_NE,
  ROCSHMEM_CMP_GT,
  ROCSHMEM_CMP_GE,
  ROCSHMEM_CMP_LT,
  ROCSHMEM_CMP_LE
};
enum ROCSHMEM_SIGNAL_OPS { ROCSHMEM_SIGNAL_SET, ROCSHMEM_SIGNAL_ADD };
enum ROCSHMEM_STATUS { ROCSHMEM_SUCCESS, ROCSHMEM_ERROR };
enum ROCSHMEM_OP {
  ROCSHMEM_SUM,
  ROCSHMEM_MAX,
  ROCSHMEM_MIN,
  ROCSHMEM_PROD,
  ROCSHMEM_AND,
  ROCSHMEM_OR,
  ROCSHMEM_XOR,
  ROCSHMEM_REPLACE
};
enum rocshmem_thread_ops {
  ROCSHMEM_THREAD_SINGLE,
  ROCSHMEM_THREAD_FUNNELED,
  ROCSHMEM_THREAD_WG_FUNNELED,
  ROCSHMEM_THREAD_SERIALIZED,
  ROCSHMEM_THREAD_MULTIPLE
};

// Programs size their work arrays by these. Weft uses no such array.
inline constexpr size_t ROCSHMEM_BARRIER_SYNC_SIZE = 256;
inline constexpr size_t ROCSHMEM_REDUCE_SYNC_SIZE = 256;
inline constexpr size_t ROCSHMEM_BCAST_SYNC_SIZE = 256;
inline constexpr size_t ROCSHMEM_ALLTOALL_SYNC_SIZE = 257;
inline constexpr size_t ROCSHMEM_FCOLLECT_SYNC_SIZE = 257;
inline constexpr size_t ROCSHMEM_SYNC_VALUE = 0;
inline constexpr size_t ROCSHMEM_REDUCE_MIN_WRKDATA_SIZE = 1024;
inline constexpr size_t ROCSHMEM_ATA_MAX_WRKDATA_SIZE = size_t{4} << 20U;

inline constexpr unsigned ROCSHMEM_INIT_WITH_MPI_COMM = 0;
inline constexpr unsigned ROCSHMEM_INIT_WITH_UNIQUEID = 1;
using rocshmem_uniqueid_t = std::array<uint8_t, ROCSHMEM_UNIQUE_ID_BYTES>;
struct rocshmem_init_attr_t {
  int32_t rank;
  int32_t nranks;
  rocshmem_uniqueid_t uid;
  void* mpi_comm;
};

}  // namespace rocshmem
// NOLINTEND(readability-identifier-naming, performance-no-int-to-ptr)
