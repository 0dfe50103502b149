// Each rank has one expert, which multiplies by the rank's number plus 1. Start with `weft run -n 3 -- PROGRAM`.

#include <cstdio>
#include <vector>
#include <weft/experts.hpp>

int main() {
  const weft::Team team = weft::Team::fromEnvironment({weft::DeviceType::CPU});
  const size_t ranks = team.size();
  const std::vector<float> tokens{1, 10};
  const std::vector<int64_t> indices{0, team.size() - 1, team.rank(), -1};

  weft::ExpertBuffer buffer(team, {.tokens = 2, .rowBytes = sizeof(float), .choices = 2, .experts = ranks});
  const weft::Routing routing{.indices = indices.data(), .tokens = 2, .choices = 2, .experts = ranks};
  std::vector<float> rows(2 * ranks);
  std::vector<char> memory(weft::ExpertHandle::bytesFor(routing, rows.size()));
  const weft::ExpertHandle handle =
      buffer.dispatch({.routing = routing, .rows = tokens.data(), .hidden = 1, .type = weft::DataType::Float32},
                      {.rows = rows.data(), .capacity = rows.size(), .handle = memory.data()});

  for (float& row : rows) row *= static_cast<float>(team.rank() + 1);
  std::vector<float> sums(2);
  buffer.combine({.handle = handle, .rows = rows.data(), .hidden = 1, .type = weft::DataType::Float32},
                 {.rows = sums.data()});

  std::printf("rank %d has %g and %g\n", team.rank(), sums[0], sums[1]);
}
