// A rocSHMEM program that calls MPI without including it. The argument says how it starts.

#include <rocshmem/rocshmem.hpp>
#include <string>

#include "hip_shim.hpp"

using namespace rocshmem;

static_assert(std::is_trivial_v<rocshmem_ctx_t>, "contexts lie in shared memory");

int main(int argc, char** argv) {
  const std::string start = argv[argc - 1];
  const bool startsMpi = start != "implicit" && start != "world";
  MPI_Comm comm = MPI_COMM_WORLD;
  int rank = 0;
  int size = 0;
  if (startsMpi) {
    MPI_Init(&argc, &argv);
  } else if (start == "implicit") {
    CHECK(rocshmem_my_pe() >= 0);
  } else {
    rocshmem_init(MPI_COMM_WORLD);
  }
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (start == "halves" || start == "attributes") MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &comm);
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &size);

  rocshmem_init_attr_t attr{};
  int provided = 0;
  if (start == "halves") {
    CHECK(rocshmem_init_thread(ROCSHMEM_THREAD_SINGLE, &provided, comm) == 0 && provided == ROCSHMEM_THREAD_MULTIPLE);
  } else if (start == "attributes") {
    CHECK(rocshmem_init_attr(2, &attr) == ROCSHMEM_ERROR && rocshmem_init_attr(0, nullptr) == ROCSHMEM_ERROR);
    attr.mpi_comm = static_cast<void*>(&comm);
    CHECK(rocshmem_init_attr(ROCSHMEM_INIT_WITH_MPI_COMM, &attr) == ROCSHMEM_SUCCESS);
  } else if (start == "id") {
    rocshmem_uniqueid_t id{};
    if (rank == 0) CHECK(rocshmem_get_uniqueid(&id) == ROCSHMEM_SUCCESS);
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, comm);
    rank = size - 1 - rank;
    CHECK(rocshmem_set_attr_uniqueid_args(rank, size, nullptr, &attr) == ROCSHMEM_ERROR);
    CHECK(rocshmem_set_attr_uniqueid_args(rank, size, &id, &attr) == ROCSHMEM_SUCCESS);
    CHECK(rocshmem_init_attr(ROCSHMEM_INIT_WITH_UNIQUEID, &attr) == ROCSHMEM_SUCCESS);
  } else if (start == "absent" && rank == 0) {
    MPI_Barrier(comm);  // Until the others give up.
  } else {
    rocshmem_init();
  }
  if (start == "alone") {  // MPI does not know the launcher.
    rank = rocshmem_my_pe();
    size = rocshmem_n_pes();
  }
  CHECK(rocshmem_my_pe() == rank && rocshmem_n_pes() == size);

  int* inbox = static_cast<int*>(rocshmem_calloc(1, sizeof(int)));
  rocshmem_int_p(inbox, 10 + rank, (rank + 1) % size);
  rocshmem_barrier_all();
  CHECK(rocshmem_int_g(inbox, rank) == 10 + (rank + size - 1) % size);
  char name[ROCSHMEM_MAX_NAME_LEN];
  int major = 0;
  int minor = 0;
  int patch = -1;
  rocshmem_info_get_name(name);
  rocshmem_info_get_version(&major, &minor);
  CHECK(std::strcmp(name, ROCSHMEM_VENDOR_STRING) == 0 && major == 1 && minor == 4);
  rocshmem_vendor_get_version_info(&major, &minor, &patch);
  CHECK(std::to_string(major) + "." + std::to_string(minor) + "." + std::to_string(patch) == VERSION);
  rocshmem_free(inbox);
  rocshmem_finalize();

  int hasEnded = 0;
  MPI_Finalized(&hasEnded);
  CHECK((hasEnded == 0) == startsMpi);
  if (startsMpi) MPI_Finalize();
  std::printf("PE %d of %d passed\n", rank, size);
  return 0;
}
