// For test_trace.py: the calls that NCCL's interface does not have.

#include <weft/team.hpp>

int main() {
  weft::Team team = weft::Team::fromEnvironment({weft::DeviceType::CPU});
  const weft::TeamBuffer in = team.allocate(64);
  int out[5];
  team.allToAllV(in.data(), {{0, 5}}, out, {{0, 5}}, weft::DataType::Int32);
  team.split(0, 0).barrier();
}
