#pragma once

// Who the PEs of a rocSHMEM job are, and how they meet: through MPI, under a unique id, or through their launcher.
// `mpi` is null in a program without one, and `comm` unless the program has given one.

#include <rocshmem/host.hpp>
#include <weft/team.hpp>

namespace weft::detail::rocshmem {

/// The PE that this process would be without a communicator. It may start MPI.
Place placeBeforeStart(const MpiFunctions* mpi);
/// Collective. It may start MPI.
Team meet(const MpiFunctions* mpi, const void* comm);
/// Collective.
Team meet(const UniqueId& id, Place place);
/// Ends MPI if one of these has started it.
void endOwnMpi();

}  // namespace weft::detail::rocshmem
