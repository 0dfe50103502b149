// Each rank puts an array into the next one's heap. The even and the odd ranks then sum what they have got.
// Start it with:  weft run -n 3 -- example_heap
// A kernel makes the same calls on the same handle.

#include <cstdio>
#include <vector>
#include <weft/symmetric_heap.hpp>

int main() try {
  const weft::Team team = weft::Team::fromEnvironment({weft::DeviceType::CPU});
  weft::SymmetricHeap heap(team, 1 << 20);
  int* inbox = heap.allocate<int>(1000);
  uint64_t* arrived = heap.allocate<uint64_t>(1);

  const weft::SymmetricHeap::DeviceHandle handle = heap.deviceHandle();
  const std::vector<int> values(1000, 100 + handle.rank());
  const int next = (handle.rank() + 1) % handle.size();
  handle.putWithSignal(inbox, values.data(), values.size(), arrived, 1, weft::SignalOp::Add, next);
  if (!handle.waitUntil(arrived, weft::Comparison::Equal, 1)) heap.check();

  const weft::HeapTeam half = heap.team().split(handle.rank() % 2, 0);
  int* sum = heap.allocate<int>(1);
  if (!half.deviceHandle().allReduce(sum, inbox, 1, weft::ReduceOp::Sum)) heap.check();

  std::printf("rank %d got %d, and its half %d\n", handle.rank(), inbox[999], *sum);
  heap.barrier();
  return 0;
} catch (const weft::BaseError& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
