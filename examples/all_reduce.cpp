// Sums a vector across ranks, on the CPU:  weft run -n 4 -- example_all_reduce
// On a GPU, leave out the options, and pass device pointers and a stream.

#include <cstdio>
#include <vector>
#include <weft/team.hpp>

int main() try {
  weft::Team team = weft::Team::fromEnvironment({weft::DeviceType::CPU});

  std::vector<float> values(1'000'000, static_cast<float>(team.rank() + 1));
  team.allReduce(values.data(), values.data(), values.size(), weft::DataType::Float32, weft::ReduceOp::Sum);

  std::printf("rank %d of %d: the sum is %g\n", team.rank(), team.size(), values.back());
  return 0;
} catch (const weft::BaseError& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
