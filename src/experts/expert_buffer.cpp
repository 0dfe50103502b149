#include <algorithm>
#include <deque>
#include <thread>

#include "experts/algorithm.hpp"
#include "experts/arguments.hpp"
#include "experts/memory.hpp"

namespace weft {

namespace detail::experts {

namespace {

/// For a team that has a fault, which launches no kernel but poisons the output of any call. Throws that fault.
template <size_t kCount>
[[noreturn]] void poisonOutputs(Team& team, const Range (&outputs)[kCount], Stream stream) {
  team.batch([&] {
    for (const Range& range : outputs) {
      if (range.bytes > 0) team.allReduce(range.data, range.data, range.bytes, DataType::UInt8, ReduceOp::Max, stream);
    }
  });
  team.check();
  std::abort();
}

bool hasFault(const Team& team) {
  try {
    team.check();
    return false;
  } catch (const Error&) {
    return true;
  }
}

template <class GivenStep>
void submit(Team& team, Collective collective, const GivenStep& step, Stream stream, uint64_t* lastCapture = nullptr) {
  // A batch that is open would read it after this call has returned.
  static thread_local Submission<GivenStep> submission;
  submission = {step, lastCapture, false};
  try {
    team.submit({{.collective = collective, .stream = stream, .arguments = &submission}},
                {.isAsync = false, .countsRejection = false});
  } catch (const Error&) {
    if (hasFault(team)) poisonOutputs(team, step.outputs, stream);
    throw;
  }
  if (submission.isLaunched) return;
  team.fail(infoOf(collective).name + " cannot be part of a batch", ErrorCode::InvalidUsage);
  team.check();
}

}  // namespace

/// Keeps the order of a buffer's calls.
class BufferState {
 public:
  BufferState(const Team& team, const ExpertOptions& options)
      : options_(options),
        name_(team.describeRank(team.rank())),
        memory_(team, options),
        // A team that has lost a rank launches nothing.
        team_(options.masksLostRanks ? Team(team).split(team.rank(), 0) : team),
        handle_(memory_.heap.deviceHandle()) {}

  ~BufferState() {
    try {
      // The kernels use the heap. Those behind one that holds its stream only read the heap's block, which the team
      // keeps for as long as that lasts.
      while (!team_.idle() && !team_.isHoldingStream()) std::this_thread::sleep_for(std::chrono::microseconds(50));
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a GPU that has failed runs no kernel
    }
  }
  BufferState(const BufferState&) = delete;
  BufferState& operator=(const BufferState&) = delete;

  /// Makes the halves of a call for which it gets arguments. Returns the call's step.
  template <class GivenStep, class Input, class Output>
  GivenStep call(const Input* input, const Output* output, Stream stream) {
    constexpr Kind kKind = std::is_same_v<GivenStep, DispatchStep> ? kDispatch : kCombine;
    constexpr bool kOnlyCounts = std::is_same_v<Output, ExpertCounts>;
    auto& open = std::get<std::deque<GivenStep>>(open_);
    GivenStep step{};
    try {
      Arrays arrays;
      step = input != nullptr ? begin<GivenStep>(arrays, *input, output != nullptr) : earliestOf(open);
      step.phases = input != nullptr ? kOpen | kSend : 0;
      step.mayWaitForCredit = lastKind_ == kKind;
      if (output != nullptr) {
        takeOutput(step, arrays, *output);
        arrays.listOutputs(step.outputs);
        step.phases |= kOnlyCounts ? kWait : kWait | kFinish;
      }
      arrays.checkWith(team_, stream);
      submit(team_, kKind == kDispatch ? collectives().dispatch : collectives().combine, step, stream, &lastCapture_);
    } catch (const Error& error) {
      team_.check();
      refuse(std::string(kKind == kDispatch ? "dispatch: " : "combine: ") + error.std::runtime_error::what());
    }
    if (input != nullptr) {
      lastKind_ = kKind;
      rowsInInbox_ = nullptr;
    }
    if (output == nullptr) open.push_back(step);
    if (input == nullptr && !kOnlyCounts) open.pop_front();
    if (kKind == kDispatch && step.has(kFinish)) rowsInInbox_ = step.handle;
    return step;
  }

  /// A dispatch of nothing, whose header shows the first limit that grows.
  void agreeToGrow(const ExpertOptions& larger, Stream stream) {
    if (!std::get<kDispatch>(open_).empty() || !std::get<kCombine>(open_).empty())
      refuse("growth: a call is still open");
    const auto limitsOf = [](const ExpertOptions& each) {
      return std::array{each.tokens, each.rowBytes, each.choices, each.experts};
    };
    const std::array wanted = limitsOf(larger);
    const std::array present = limitsOf(options_);
    const size_t first = std::ranges::mismatch(wanted, present).in1 - wanted.begin();
    DispatchStep step{};
    step.heap = handle_;
    step.space = memory_.space;
    step.phases = kOpen | kSend | kWait;
    step.layout = ExpertLayout::InPlace;
    if (first < wanted.size())
      step.shape[ExpertField::Growth] = first << 30U | std::min<size_t>(wanted.at(first), (1U << 30U) - 1);
    submit(team_, collectives().dispatch, step, stream, &lastCapture_);
    lastKind_ = kDispatch;
    rowsInInbox_ = nullptr;
    team_.synchronize();
  }

  [[noreturn]] void refuse(const std::string& reason) {
    team_.fail(name_ + " refused a " + reason, ErrorCode::InvalidUsage);
    team_.check();
    std::abort();
  }

  const ExpertOptions& options() const { return options_; }
  const BufferMemory& memory() const { return memory_; }
  const Team& team() const { return team_; }

 private:
  static void require(bool holds, const char* reason) {
    if (!holds) throw Error(reason, ErrorCode::InvalidUsage);
  }

  template <class GivenStep, class Input>
  GivenStep begin(Arrays& arrays, const Input& input, bool isWhole) const {
    require(std::cmp_less(std::get<kDispatch>(open_).size() + std::get<kCombine>(open_).size(), options_.openCalls),
            "as many calls are open as the buffer was made for, so finish one first");
    require(!isWhole || std::get<std::deque<GivenStep>>(open_).empty(), "an earlier one is still open");
    GivenStep step{};
    step.heap = handle_;
    step.space = memory_.space;
    takeInput(step, arrays, input, options_);
    if constexpr (std::is_same_v<GivenStep, CombineStep>) {
      require(!step.isInPlace || step.handle == rowsInInbox_,
              "it has no rows, and those of its dispatch have left the inbox");
    }
    return step;
  }

  template <class GivenStep>
  static GivenStep earliestOf(const std::deque<GivenStep>& open) {
    require(!open.empty(), "none has been started");
    return open.front();
  }

  const ExpertOptions options_;
  const std::string name_;
  const BufferMemory memory_;
  Team team_;
  const SymmetricHeapDeviceHandle handle_;
  std::tuple<std::deque<DispatchStep>, std::deque<CombineStep>> open_;
  Kind lastKind_ = kCombine;
  uint64_t lastCapture_ = 0;
  const void* rowsInInbox_ = nullptr;  ///< The handle of the latest call, if that was a dispatch.
};

}  // namespace detail::experts

namespace {

using detail::experts::CombineStep;
using detail::experts::DispatchStep;

detail::experts::BufferState& inside(const ExpertBuffer& buffer) { return *stateOf(buffer, "ExpertBuffer"); }

template <class T>
constexpr const T* kNo = nullptr;

}  // namespace

ExpertBuffer::ExpertBuffer(const Team& team, const ExpertOptions& options)
    : Handle(std::make_shared<detail::experts::BufferState>(team, options)) {}

ExpertHandle ExpertBuffer::dispatch(const DispatchInput& input, const DispatchOutput& output, Stream stream) {
  return handleOf(inside(*this).call<DispatchStep>(&input, &output, stream));
}

void ExpertBuffer::startDispatch(const DispatchInput& input, Stream stream) {
  inside(*this).call<DispatchStep>(&input, kNo<DispatchOutput>, stream);
}

void ExpertBuffer::countDispatch(const ExpertCounts& counts, Stream stream) {
  inside(*this).call<DispatchStep>(kNo<DispatchInput>, &counts, stream);
}

ExpertHandle ExpertBuffer::finishDispatch(const DispatchOutput& output, Stream stream) {
  return handleOf(inside(*this).call<DispatchStep>(kNo<DispatchInput>, &output, stream));
}

void ExpertBuffer::combine(const CombineInput& input, const CombineOutput& output, Stream stream) {
  inside(*this).call<CombineStep>(&input, &output, stream);
}

void ExpertBuffer::startCombine(const CombineInput& input, Stream stream) {
  inside(*this).call<CombineStep>(&input, kNo<CombineOutput>, stream);
}

void ExpertBuffer::finishCombine(const CombineOutput& output, Stream stream) {
  inside(*this).call<CombineStep>(kNo<CombineInput>, &output, stream);
}

void ExpertBuffer::agreeToGrow(const ExpertOptions& larger, Stream stream) {
  inside(*this).agreeToGrow(larger, stream);
}

void* ExpertBuffer::inbox() const {
  const detail::experts::Space& space = inside(*this).memory().space;
  return inside(*this).options().servesInPlace ? space.row(space.own, 0, 0, 0) : nullptr;
}

size_t ExpertBuffer::pitch() const { return inside(*this).memory().space.pitch; }

uint64_t* ExpertBuffer::masks() const { return inside(*this).memory().space.masks; }

size_t ExpertBuffer::bytes() const { return inside(*this).memory().bytes; }

void ExpertBuffer::check() const { inside(*this).team().check(); }

void ExpertBuffer::refuse(const std::string& reason) const { inside(*this).refuse("call: " + reason); }

void countRouting(Team team, const Routing& routing, int ranks, const RoutingCounts& counts, Stream stream) {
  using namespace detail::experts;
  Arrays arrays;
  const CountStep step = countStepOf(arrays, routing, ranks, counts);
  arrays.checkWith(team, stream);
  submit(team, collectives().count, step, stream);
}

}  // namespace weft
