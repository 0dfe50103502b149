// Runs the kernels as a GPU would, in several blocks of warps with 32 lanes, but with a CPU thread for each lane. So CI
// and ThreadSanitizer see how they share their work and join it.

#include <barrier>
#include <deque>
#include <thread>

#include "experts/algorithm.hpp"
#include "experts/kernels.hpp"
#include "experts/layer.hpp"

namespace weft::test {
namespace {

namespace experts = detail::experts;

struct ModelThreads {
  static constexpr uint32_t kLanes = 32;
  static constexpr uint32_t kWarps = 2;
  static constexpr uint32_t kThreads = kWarps * kLanes;

  /// Threads that show each other a value.
  struct Group {
    explicit Group(uint32_t size) : barrier(size), values(size) {}

    std::vector<uint32_t> exchange(uint32_t index, uint32_t value) {
      values[index] = value;
      barrier.arrive_and_wait();
      std::vector<uint32_t> all = values;
      barrier.arrive_and_wait();
      return all;
    }

    std::barrier<> barrier;
    std::vector<uint32_t> values;
  };

  struct Place {
    uint32_t block;
    uint32_t blocks;
    uint32_t thread;
    Group* ofBlock;
    Group* ofWarp;
  };
  static inline thread_local Place own;

  static uint32_t block() { return own.block; }
  static uint32_t blocks() { return own.blocks; }
  static uint32_t thread() { return own.thread; }
  static bool allInBlock(bool holds) {
    return std::ranges::count(own.ofBlock->exchange(thread(), holds ? 1 : 0), 0) == 0;
  }
  static void joinWarp() { own.ofWarp->barrier.arrive_and_wait(); }
  static uint32_t fromLane(uint32_t value, uint32_t lane) {
    return own.ofWarp->exchange(thread() % kLanes, value)[lane];
  }
  static detail::LaneMask vote(bool yes) {
    const std::vector<uint32_t> all = own.ofWarp->exchange(thread() % kLanes, yes ? 1 : 0);
    detail::LaneMask votes = 0;
    for (uint32_t lane = 0; lane < kLanes; ++lane) votes |= static_cast<detail::LaneMask>(all[lane]) << lane;
    return votes;
  }
};

template <class Step>
struct ModelKernel : experts::StepKernel<Step, false> {
  bool operator()(const detail::TeamView& team, const detail::KernelCall& call, detail::NoMath /*math*/) const {
    return this->around(team, call, [&](const experts::Launch& launch) {
      std::deque<ModelThreads::Group> groups;
      std::deque<experts::RowList> lists;
      std::vector<uint32_t> words(size_t{blocks} * experts::SharedMemory::kWords);
      std::atomic<bool> isSound = true;
      std::vector<std::jthread> threads;
      ModelThreads::Place place{.blocks = blocks};
      for (place.block = 0; place.block < blocks; ++place.block) {
        place.ofBlock = &groups.emplace_back(ModelThreads::kThreads);
        for (place.thread = 0; place.thread < ModelThreads::kThreads; ++place.thread) {
          if (place.thread % ModelThreads::kLanes == 0) {
            place.ofWarp = &groups.emplace_back(ModelThreads::kLanes);
            lists.emplace_back();
          }
          threads.emplace_back([&, place, list = &lists.back()] {
            ModelThreads::own = place;
            const experts::SharedMemory shared{*list, &words[size_t{place.block} * experts::SharedMemory::kWords]};
            const Step& step = this->step;
            const bool hasRun = step.space.isDirect
                                    ? experts::CallOf<ModelThreads, true, Step>(step, shared).run(launch)
                                    : experts::CallOf<ModelThreads, false, Step>(step, shared).run(launch);
            if (!hasRun) isSound = false;
          });
        }
      }
      threads.clear();
      return isSound.load();
    });
  }

  uint32_t blocks;
};

class OnModelGrid final : public Algorithm {
 public:
  OnModelGrid() : Algorithm({"model-grid", {experts::collectives().dispatch, experts::collectives().combine}, true}) {}

  void launch(Launcher& launcher, const CheckedCall& call) override {
    if (call.collective == experts::collectives().dispatch) return launchParts<experts::DispatchStep>(launcher, call);
    launchParts<experts::CombineStep>(launcher, call);
  }

 private:
  template <class Step>
  static void launchParts(Launcher& launcher, const CheckedCall& call) {
    Step step = experts::stepOf<Step>(call);
    const TeamShape shape{.maxBlocks = 2, .maxMessageBlocks = launcher.rank() == 0 ? 0U : 2U};
    for (const experts::Part& part : partsOf(step, shape)) {
      step.phases = part.phases;
      launcher.launchOnCpu<detail::NoMath>(call, ModelKernel<Step>{{step}, part.blocks});
    }
  }
};

class ExpertsOnAModelGrid : public ExpertTest {};
WEFT_HEAP_CASES(ExpertsOnAModelGrid, HeapCase{kCpuThreads}, HeapCase{kCpuHosts});

LABELLED_TEST_P(ExpertsOnAModelGrid, GiveTheSameOrderAndBits, "slow@hosts") {
  run(GetParam().layout.mode == Mode::Hosts ? 3 : 2, [](Rank& self) {
    static std::once_flag once;
    std::call_once(once, registerAlgorithm<OnModelGrid>);
    const ExpertOptions options{40, 4400, 9, 150, 1, true};
    ExpertBuffer buffer(teamOf(self), options);
    for (uint64_t seed = 0; seed < 6; ++seed) {
      LayerShape shape = randomShape(seed, self.size, options);
      shape.tokens = {9, seed % 2 * 8 + 1, 3};
      shape.hidden = seed % 2 == 0 ? 1040 : 1050;  // Rows that are aligned, and rows that are not.
      if (seed < 2) {                              // So many that whole blocks count them.
        shape.tokens[0] = 40;
        shape.hidden = 16;
      }
      shape.choices = 9 - seed;
      shape.experts = seed % 3 != 2 ? 150 : 6;
      shape.spread = LayerShape::Spread::Even;
      shape.rowsPerExpert = 0;
      shape.quantization = seed < 3 ? Quantization::None : static_cast<Quantization>(seed - 2);
      if (seed >= 3) shape.scaleWords = 0;
      Layer layer(self, buffer, options, shape);
      if (seed == 1) buffer.dispatch(layer.dispatchInput, layer.dispatchOutput);
      layer.expectRight(seed == 3);
    }
  });
}

}  // namespace
}  // namespace weft::test
