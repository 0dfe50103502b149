#include "frontends/shmem/rocshmem_start.hpp"

#include <weft/internal/job_start.hpp>

#include "base/thread.hpp"
#include "bootstrap/unique_id.hpp"
#include "frontends/shmem/job.hpp"

namespace weft::detail::rocshmem {

namespace {

/// Null unless this library has started MPI.
void (*ownMpiEnd)() = nullptr;

bool isAnySet(std::initializer_list<const char*> variables) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): only at the start
  return std::ranges::any_of(variables, [](const char* name) { return std::getenv(name) != nullptr; });
}

bool hasOtherLauncher() { return isAnySet({"WEFT_RANK", "TORCHELASTIC_RUN_ID"}); }

/// The other launchers pass on the variables of an mpirun that has started them.
bool hasMpiLauncher() {
  return isAnySet({"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_SIZE"}) && !hasOtherLauncher();
}

Place placeInCommunicator(const MpiFunctions& mpi, const void* comm) {
  Place place{};
  if (!mpi.place(comm, place.pe, place.size)) weft::shmem::refuse("MPI does not accept the communicator");
  return place;
}

/// Nothing if the launcher decides who the PEs are.
std::optional<Place> placeByMpi(const MpiFunctions* mpi, const void* comm) {
  using State = MpiFunctions::State;
  static std::mutex starting;
  const std::scoped_lock lock(starting);
  if (mpi == nullptr || mpi->state() == State::Ended) {
    if (comm == nullptr) return std::nullopt;
    weft::shmem::refuse(mpi != nullptr ? "it is given a communicator, but MPI has been finalized"
                                       : "it is given a communicator, but this file was compiled without <mpi.h>, or "
                                         "the program is not linked with MPI's shared library");
  }
  if (mpi->state() == State::NotStarted) {
    if (comm == nullptr && !hasMpiLauncher()) return std::nullopt;
    if (!mpi->start()) weft::shmem::refuse("MPI_Init_thread has failed");
    ownMpiEnd = mpi->end;
  }
  // Under a launcher that MPI does not know, each process is a world of its own, whose sums would pass for the job's.
  if (placeInCommunicator(*mpi, nullptr).size == 1) {
    if (comm == nullptr) return std::nullopt;
    if (hasOtherLauncher() && placeInLaunch().size > 1) {
      weft::shmem::refuse(
          "it is given a communicator, but MPI sees only this one of the launcher's processes; use mpirun");
    }
  }
  return placeInCommunicator(*mpi, comm);
}

}  // namespace

Place placeBeforeStart(const MpiFunctions* mpi) {
  if (const std::optional<Place> place = placeByMpi(mpi, nullptr)) return *place;
  const PlaceInJob launched = placeInLaunch();
  return {launched.rank, launched.size};
}

Team meet(const MpiFunctions* mpi, const void* comm) {
  const std::optional<Place> place = placeByMpi(mpi, comm);
  if (!place) {
    if (mpi != nullptr && mpi->state() == MpiFunctions::State::Running && placeInLaunch().size > 1) {
      weft::shmem::complain("rocshmem_init", "MPI sees only this process, so its ranks are not the PEs; use mpirun");
    }
    return Team::fromEnvironment();
  }

  // MPI may still write to it after a time-out.
  auto id = std::make_unique<UniqueId>(place->pe == 0 ? createSharedId() : UniqueId());
  struct Waiter {
    Deadline deadline{defaultTimeout()};
    Backoff backoff{kStayAwake, std::chrono::microseconds(200)};
  } waiter;
  const auto goesOn = [](void* state) {
    static_cast<Waiter*>(state)->backoff.rest();
    return !static_cast<Waiter*>(state)->deadline.passed();
  };
  if (mpi->broadcast(comm, id->data(), UniqueIdBytes, goesOn, &waiter)) return meet(*id, *place);
  std::ignore = id.release();
  if (!waiter.deadline.passed()) weft::shmem::refuse("MPI_Ibcast has failed");
  throw Error(
      "PE " + std::to_string(place->pe) +
          " has waited WEFT_TIMEOUT for the job's id from PE 0. All ranks of the communicator must start rocSHMEM",
      ErrorCode::Timeout);
}

Team meet(const UniqueId& id, Place place) {
  const auto bootstrap = std::make_shared<TcpBootstrap>(place.pe, place.size);
  bootstrap->initialize(id, std::chrono::ceil<std::chrono::seconds>(defaultTimeout()).count());
  return formJob(bootstrap, {});
}

void endOwnMpi() {
  if (ownMpiEnd != nullptr) std::exchange(ownMpiEnd, nullptr)();
}

}  // namespace weft::detail::rocshmem
