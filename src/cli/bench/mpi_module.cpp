#include "cli/bench/mpi_module.hpp"

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace {

using namespace weft::cli;

MpiModule::World start() {
  static std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> name;
  MpiModule::World world{name.data(), 0, 0};
  int ignored = 0;
  MPI_Init(nullptr, nullptr);
  MPI_Get_library_version(name.data(), &ignored);
  name[std::strcspn(name.data(), ",\n")] = '\0';
  MPI_Comm_rank(MPI_COMM_WORLD, &world.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &world.size);
  return world;
}

/// An error ends the job, so the result says nothing.
int runPiece(const Call& call, const float* in, float* out, int count) {
  switch (call.collective) {
    case Collective::AllReduce:
      return MPI_Allreduce(in, out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    case Collective::AllGather:
      return MPI_Allgather(in, count, MPI_FLOAT, out, count, MPI_FLOAT, MPI_COMM_WORLD);
    case Collective::ReduceScatter:
      return MPI_Reduce_scatter_block(in, out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    case Collective::AllToAll:
      return MPI_Alltoall(in, count, MPI_FLOAT, out, count, MPI_FLOAT, MPI_COMM_WORLD);
    case Collective::Broadcast:
      return MPI_Bcast(out, count, MPI_FLOAT, kRoot, MPI_COMM_WORLD);
    case Collective::Reduce:
      return MPI_Reduce(in, out, count, MPI_FLOAT, MPI_SUM, kRoot, MPI_COMM_WORLD);
    case Collective::Gather:
      return MPI_Gather(in, count, MPI_FLOAT, out, count, MPI_FLOAT, kRoot, MPI_COMM_WORLD);
    case Collective::Scatter:
      return MPI_Scatter(in, count, MPI_FLOAT, out, count, MPI_FLOAT, kRoot, MPI_COMM_WORLD);
    case Collective::SendRecv:
      return MPI_Sendrecv(in, count, MPI_FLOAT, call.next(), 0, out, count, MPI_FLOAT, call.previous(), 0,
                          MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    case Collective::Barrier:
      break;
  }
  return MPI_Barrier(MPI_COMM_WORLD);
}

void run(const Call& call) {
  for (size_t at = 0; at == 0 || at < call.count; at += MpiModule::kLargestCount) {
    const auto count = static_cast<int>(std::min(MpiModule::kLargestCount, call.count - at));
    runPiece(call, static_cast<const float*>(call.in) + at, static_cast<float*>(call.out) + at, count);
  }
}

constexpr MpiModule kModule{start, run, [] { MPI_Finalize(); }};

}  // namespace

extern "C" [[gnu::visibility("default")]] const MpiModule* weftMpiModule() { return &kModule; }
