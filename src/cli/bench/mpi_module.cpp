#include "cli/bench/mpi_module.hpp"

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace {

const char* start() {
  static std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> name;
  int ignored = 0;
  MPI_Init(nullptr, nullptr);
  MPI_Get_library_version(name.data(), &ignored);
  name[std::strcspn(name.data(), ",\n")] = '\0';
  return name.data();
}

void sumFloats(const float* in, float* out, size_t count) {
  constexpr size_t kLargestCount = size_t{1} << 30;
  for (size_t at = 0; at < count; at += kLargestCount) {
    const auto part = static_cast<int>(std::min(kLargestCount, count - at));
    MPI_Allreduce(in + at, out + at, part, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  }
}

constexpr weft::cli::MpiModule kModule{start, sumFloats, [] { MPI_Finalize(); }};

}  // namespace

extern "C" [[gnu::visibility("default")]] const weft::cli::MpiModule* weftMpiModule() { return &kModule; }
