// Uses MPI and Weft in the order that its arguments give, each one of init, finalize, mpi, weft and linger.

#include <mpi.h>
#include <unistd.h>

#include <cstdio>
#include <string>
#include <weft/team.hpp>

int main(int argc, char** argv) {
  for (int index = 1; index < argc; ++index) {
    const std::string step = argv[index];
    int count = 1;
    if (step == "init") {
      MPI_Init(nullptr, nullptr);
    } else if (step == "finalize") {
      MPI_Finalize();
    } else if (step == "mpi") {
      MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
      std::printf("mpi counts %d\n", count);
    } else if (step == "linger") {
      usleep(500'000);
    } else {
      weft::Team::fromEnvironment({weft::DeviceType::CPU})
          .allReduce(&count, &count, 1, weft::DataType::Int32, weft::ReduceOp::Sum);
      std::printf("weft counts %d\n", count);
    }
    std::fflush(stdout);
  }
}
