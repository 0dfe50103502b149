#pragma once

// The part of <rocshmem/rocshmem.hpp> that starts and ends a job, and makes its memory, teams and contexts. Link with
// -lrocshmem.

#include <rocshmem/job_view.hpp>
#include <rocshmem/mpi.hpp>
#include <weft/export.hpp>

namespace weft::detail::rocshmem {

// `function` is for messages. `comm` points at the communicator that the program has given, or is null.

WEFT_API void start(const char* function, const MpiFunctions* mpi, const void* comm);
WEFT_API int startWith(const MpiFunctions* mpi, unsigned flags, const ::rocshmem::rocshmem_init_attr_t* attr);

struct Place {
  int pe;
  int size;
};

/// Also before the start.
WEFT_API Place placeInWorld(const char* function, const MpiFunctions* mpi);
/// Both are -1 for a team that does not exist.
WEFT_API Place placeInTeam(const char* function, rocshmem_team_t team);
WEFT_API int translateOnHost(const char* function, rocshmem_team_t from, int pe, rocshmem_team_t to);

/// Ends the job if it has not started, or has failed.
WEFT_API void checkJob(const char* function);
/// Ends the job unless it has started, with a heap on the CPU.
WEFT_API const JobView& jobOfCpu(const char* function);
WEFT_API void barrierOnHost(const char* function);

/// Each file that is compiled for a GPU has a copy of the job's view in that GPU's constant memory.
class WEFT_API Module {
 public:
  /// Returns null, or what went wrong.
  using Upload = const char* (*)(const JobView&);

  explicit Module(Upload upload);
  ~Module();
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
};

}  // namespace weft::detail::rocshmem

// NOLINTBEGIN(readability-identifier-naming): rocSHMEM's names
namespace rocshmem {

/// Collective. Takes a GPU as `weft::Team::fromEnvironment` does, or the CPU on a host that has none.
WEFT_ROCSHMEM_HOST void rocshmem_init() {
  weft::detail::rocshmem::start(__func__, weft::detail::rocshmem::mpiOfProgram(), nullptr);
}
WEFT_ROCSHMEM_BOTH void rocshmem_query_thread(int* provided) {
  if (provided != nullptr) *provided = ROCSHMEM_THREAD_MULTIPLE;
}
WEFT_ROCSHMEM_HOST int rocshmem_init_thread(int /*requested*/, int* provided) {
  rocshmem_init();
  rocshmem_query_thread(provided);
  return ROCSHMEM_SUCCESS;
}

#if WEFT_ROCSHMEM_HAS_MPI
WEFT_ROCSHMEM_HOST void rocshmem_init(MPI_Comm comm) {
  using namespace weft::detail::rocshmem;
  const MpiFunctions* mpi = mpiOfProgram();
  // Where the constant is a plain number, a program can name the world without linking MPI.
  const bool isDefault = comm == mpiNull() || (mpi == nullptr && comm == mpiWorld());
  start(__func__, mpi, isDefault ? nullptr : static_cast<const void*>(&comm));
}
WEFT_ROCSHMEM_HOST int rocshmem_init_thread(int /*requested*/, int* provided, MPI_Comm comm) {
  rocshmem_init(comm);
  rocshmem_query_thread(provided);
  return ROCSHMEM_SUCCESS;
}
#endif

/// The process that makes an id must live until all PEs have started with it.
WEFT_API int rocshmem_get_uniqueid(rocshmem_uniqueid_t* uid);
WEFT_API int rocshmem_set_attr_uniqueid_args(int rank, int nranks, rocshmem_uniqueid_t* uid,
                                             rocshmem_init_attr_t* attr);
WEFT_ROCSHMEM_HOST int rocshmem_init_attr(unsigned flags, rocshmem_init_attr_t* attr) {
  return weft::detail::rocshmem::startWith(weft::detail::rocshmem::mpiOfProgram(), flags, attr);
}

/// Collective. It first waits for the GPU's streams.
WEFT_API void rocshmem_finalize();
/// Ends all PEs with this status.
[[noreturn]] WEFT_API void rocshmem_global_exit(int status);

// Collective. Zeroed memory. If the heap is full or the arguments differ, they print the reason and return null.
WEFT_API void* rocshmem_malloc(size_t size);
WEFT_API void* rocshmem_calloc(size_t count, size_t size);
WEFT_API void* rocshmem_align(size_t alignment, size_t size);
WEFT_API void rocshmem_free(void* ptr);

// Any memory can be the local end of a transfer, so these only check their use.
WEFT_API int rocshmem_buffer_register(void* addr, size_t length);
WEFT_API int rocshmem_buffer_unregister(void* addr);
WEFT_API void rocshmem_buffer_unregister_all();

// Collective in the parent. If they fail, they print the reason, and all members get invalid teams and an error.
WEFT_API int rocshmem_team_split_strided(rocshmem_team_t parent, int start, int stride, int size,
                                         const rocshmem_team_config_t* config, long mask, rocshmem_team_t* team);
WEFT_API int rocshmem_team_split_2d(rocshmem_team_t parent, int xrange, const rocshmem_team_config_t* xConfig,
                                    long xMask, rocshmem_team_t* xTeam, const rocshmem_team_config_t* yConfig,
                                    long yMask, rocshmem_team_t* yTeam);
/// This PE's kernels that use the team must have finished.
WEFT_API void rocshmem_team_destroy(rocshmem_team_t team);

WEFT_API int rocshmem_ctx_create(int64_t options, rocshmem_ctx_t* ctx);
WEFT_API void rocshmem_ctx_destroy(rocshmem_ctx_t ctx);
WEFT_ROCSHMEM_HOST void* rocshmem_get_device_ctx() { return weft::detail::rocshmem::makeContext(0, {}).ctx_opaque; }

// They count the host's calls.
WEFT_API void rocshmem_dump_stats();
WEFT_API void rocshmem_reset_stats();

WEFT_API void rocshmem_info_get_version(int* major, int* minor);
WEFT_API void rocshmem_info_get_name(char* name);
WEFT_API void rocshmem_vendor_get_version_info(int* major, int* minor, int* patch);

}  // namespace rocshmem
// NOLINTEND(readability-identifier-naming)
