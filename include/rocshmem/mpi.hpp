#pragma once

// The program's MPI, if it has one. This code is compiled with the program, so the library depends on no MPI's binary
// interface. Its references are weak, so a program that calls no MPI need not link one.

#if __has_include(<mpi.h>)
// MPI's old C++ bindings need their library even if nothing calls them.
#if !defined(OMPI_SKIP_MPICXX)
#define OMPI_SKIP_MPICXX 1
#endif
#if !defined(MPICH_SKIP_MPICXX)
#define MPICH_SKIP_MPICXX 1
#endif
#include <mpi.h>
#define WEFT_ROCSHMEM_HAS_MPI 1
#else
#define WEFT_ROCSHMEM_HAS_MPI 0
#endif

namespace weft::detail::rocshmem {

struct MpiFunctions {
  enum class State { NotStarted, Running, Ended };

  State (*state)();
  bool (*start)();
  void (*end)();
  // `comm` points at a communicator, or is null for the world. They return false if MPI fails.
  bool (*place)(const void* comm, int& rank, int& size);
  /// From rank 0. It waits while `goesOn(waiter)` holds.
  bool (*broadcast)(const void* comm, void* data, int bytes, bool (*goesOn)(void*), void* waiter);
};

#if WEFT_ROCSHMEM_HAS_MPI

// Unlike a weak declaration, these leave the program's own references strong, so that the linker keeps its MPI.
static decltype(MPI_Initialized) mpiInitialized __attribute__((weakref("MPI_Initialized")));
static decltype(MPI_Finalized) mpiFinalized __attribute__((weakref("MPI_Finalized")));
static decltype(MPI_Init_thread) mpiInitThread __attribute__((weakref("MPI_Init_thread")));
static decltype(MPI_Finalize) mpiFinalize __attribute__((weakref("MPI_Finalize")));
static decltype(MPI_Comm_rank) mpiCommRank __attribute__((weakref("MPI_Comm_rank")));
static decltype(MPI_Comm_size) mpiCommSize __attribute__((weakref("MPI_Comm_size")));
static decltype(MPI_Ibcast) mpiIbcast __attribute__((weakref("MPI_Ibcast")));
static decltype(MPI_Test) mpiTest __attribute__((weakref("MPI_Test")));

#if defined(OPEN_MPI)
// Its constants are the addresses of its objects.
static char openMpiWorld __attribute__((weakref("ompi_mpi_comm_world")));
static char openMpiNull __attribute__((weakref("ompi_mpi_comm_null")));
static char openMpiByte __attribute__((weakref("ompi_mpi_byte")));
static inline MPI_Comm mpiWorld() { return reinterpret_cast<MPI_Comm>(&openMpiWorld); }
static inline MPI_Comm mpiNull() { return reinterpret_cast<MPI_Comm>(&openMpiNull); }
static inline MPI_Datatype mpiByte() { return reinterpret_cast<MPI_Datatype>(&openMpiByte); }
#else
static inline MPI_Comm mpiWorld() { return MPI_COMM_WORLD; }
static inline MPI_Comm mpiNull() { return MPI_COMM_NULL; }
static inline MPI_Datatype mpiByte() { return MPI_BYTE; }
#endif

static inline MPI_Comm communicatorAt(const void* comm) {
  const MPI_Comm given = comm != nullptr ? *static_cast<const MPI_Comm*>(comm) : mpiNull();
  return given != mpiNull() ? given : mpiWorld();
}

static inline MpiFunctions::State stateOfMpi() {
  int hasStarted = 0;
  int hasEnded = 0;
  mpiInitialized(&hasStarted);
  mpiFinalized(&hasEnded);
  if (hasEnded != 0) return MpiFunctions::State::Ended;
  return hasStarted != 0 ? MpiFunctions::State::Running : MpiFunctions::State::NotStarted;
}

static inline bool startMpi() {
  int provided = 0;
  return mpiInitThread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided) == MPI_SUCCESS;
}

static inline void endMpi() {
  if (stateOfMpi() == MpiFunctions::State::Running) mpiFinalize();
}

static inline bool placeInMpi(const void* comm, int& rank, int& size) {
  return mpiCommRank(communicatorAt(comm), &rank) == MPI_SUCCESS &&
         mpiCommSize(communicatorAt(comm), &size) == MPI_SUCCESS;
}

static inline bool broadcastByMpi(const void* comm, void* data, int bytes, bool (*goesOn)(void*), void* waiter) {
  MPI_Request request{};
  if (mpiIbcast(data, bytes, mpiByte(), 0, communicatorAt(comm), &request) != MPI_SUCCESS) return false;
  for (int isOver = 0; mpiTest(&request, &isOver, MPI_STATUS_IGNORE) == MPI_SUCCESS;) {
    if (isOver != 0 || !goesOn(waiter)) return isOver != 0;
  }
  return false;
}

/// Null unless the program is linked with MPI.
[[maybe_unused]] static inline const MpiFunctions* mpiOfProgram() {
  static constexpr MpiFunctions kFunctions{stateOfMpi, startMpi, endMpi, placeInMpi, broadcastByMpi};
  // A static library supplies only the functions that the program itself calls.
  const bool isLinked = mpiInitialized != nullptr && mpiFinalized != nullptr && mpiInitThread != nullptr &&
                        mpiFinalize != nullptr && mpiCommRank != nullptr && mpiCommSize != nullptr &&
                        mpiIbcast != nullptr && mpiTest != nullptr;
  return isLinked ? &kFunctions : nullptr;
}

#else

[[maybe_unused]] static inline const MpiFunctions* mpiOfProgram() { return nullptr; }

#endif

}  // namespace weft::detail::rocshmem
