// A loop that loses a rank, goes on, and takes a spare one:  weft run -n 4 --keep-going -- example_regroup

#include <csignal>
#include <cstdio>
#include <weft/team.hpp>

using weft::DataType;
using weft::Team;

int main() try {
  constexpr weft::TeamOptions kOptions{weft::DeviceType::CPU};
  Team all = Team::fromEnvironment(kOptions);
  const int name = all.rank();
  const int size = all.size() - 1;

  // The last process is the spare. It makes the id, because that serves only while its maker lives.
  weft::UniqueId id = name == size ? weft::TcpBootstrap::createUniqueId() : weft::UniqueId();
  all.broadcast(&id, &id, sizeof id, DataType::UInt8, size);
  Team team = all.split(name == size ? -1 : 0, 0);
  all = Team();
  if (!team) team = Team::join(id, size - 1, size, kOptions);

  for (int step = 0; step < 4; ++step) {
    if (step == 1 && name == 0) std::raise(SIGKILL);
    if (step == 3 && team.size() < size) team = team.grow(size, id);
    try {
      // Ranks can meet a fault in different steps, and a newcomer has seen none, so they go on from the furthest.
      int furthest = 0;
      team.allReduce(&step, &furthest, 1, DataType::Int32, weft::ReduceOp::Max);
      step = furthest;
      int sum = 0;
      team.allReduce(&name, &sum, 1, DataType::Int32);
      if (team.rank() == 0) std::printf("step %d: %d ranks, whose names add up to %d\n", step, team.size(), sum);
    } catch (const weft::Error& error) {
      team = team.shrink();
      if (team.rank() == 0) std::printf("%s\n", error.what());
      --step;
    }
    std::fflush(stdout);
  }
  return 0;
} catch (const weft::BaseError& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
