#include "frontends/nccl/call.hpp"

#include <algorithm>
#include <map>

#include "frontends/nccl/errors.hpp"
#include "frontends/nccl/gpu.hpp"
#include "frontends/nccl/staging.hpp"

namespace weft::nccl {

namespace {

using detail::TeamCall;

void checkFactor(const Team& team, const Call& call) {
  const Factor& factor = *call.factor;
  if (factor.address != nullptr)
    detail::checkBuffer(team, factor.address, sizeOf(call.type), "the scalar", call.stream);
  if (team.device().type == DeviceType::CPU) return;
  const auto checkAligned = [&](const void* pointer, const char* role) {
    if (detail::addressOf(pointer) % sizeOf(call.type) == 0) return;
    refuseArgument(role, " of a pre-multiplied sum is not aligned to its elements");
  };
  checkAligned(call.in, "the input");
  checkAligned(call.out, "the output");
  checkAligned(factor.address, "the scalar");
}

/// A bad argument has another code than calls that do not fit together.
template <class Action>
void blamingEachCall(const Team& team, std::span<const Call> calls, Action action) {
  try {
    action();
  } catch (const Error&) {
    for (const Call& call : calls) blamingArguments(team, [&] { detail::checkCall(team, call); });
    throw;
  }
}

/// A batch that has multiplications or copies between its calls, and so goes to the team in several parts.
class StagedBatch {
 public:
  /// Takes all memory now, so that a lack of it leaves no call half done.
  StagedBatch(Team& team, Scaler& scaler, std::span<const Call> calls, std::span<const Staging> plan)
      : team_(team), scaler_(scaler), calls_(calls), stream_(calls.front().stream), temporaries_(calls.size()) {
    std::map<std::pair<const void*, size_t>, std::shared_ptr<void>> sent;  // Sends of one range share a copy.
    for (const Staging& staging : plan) {
      const Call& call = calls[staging.call];
      Temporary& temporary = temporaries_[staging.call] = {nullptr, staging.side, staging.bytes};
      std::shared_ptr<void>& memory = call.isMessage() ? sent[{call.in, staging.bytes}] : temporary.memory;
      if (!memory) {
        memory = scaler.borrow(staging.bytes, stream_);
        if (call.isMessage()) copiedSends_.push_back(staging.call);
      }
      temporary.memory = memory;
    }
  }

  void start() {
    for (size_t index = 0; index < calls_.size(); ++index) {
      if (!calls_[index].isMessage()) addCollective(calls_[index], temporaries_[index]);
    }
    for (const size_t index : copiedSends_) {
      addCopy(calls_[index].in, temporaries_[index].memory.get(), temporaries_[index].bytes);
    }
    if (!copiedSends_.empty()) flush();
    for (size_t index = 0; index < calls_.size(); ++index) {
      if (!calls_[index].isMessage()) continue;
      pending_.push_back(calls_[index]);
      if (temporaries_[index].memory) pending_.back().in = temporaries_[index].memory.get();
    }
    flush();
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  struct Temporary {
    std::shared_ptr<void> memory;  ///< Null if the call needs none.
    Staging::Side side{};
    size_t bytes = 0;
  };

  void addCollective(Call call, const Temporary& temporary) {
    void* const staged = temporary.memory.get();
    void* const out = call.out;
    const bool stagesOutput = staged != nullptr && temporary.side == Staging::Side::Output;
    if (call.factor) {
      // Only the team's own kernels wait for its earlier calls in other streams, so an empty one goes first.
      if (pending_.empty() && team_.device().type == DeviceType::GPU) addCopy(nullptr, nullptr, 0);
      flush();
      void* products = staged != nullptr ? staged : out;
      const size_t count = staged != nullptr ? temporary.bytes / sizeOf(call.type) : call.count;
      attempt([&] { scaler_.scale(call.in, products, count, *call.factor, stream_); });
      call.in = products;
    } else if (stagesOutput) {
      call.out = staged;
    } else if (staged != nullptr) {
      addCopy(call.in, staged, temporary.bytes);
      flush();
      call.in = staged;
    }
    if (call.launched != nullptr) {
      flush();
      attempt([&] { recordEvent(team_.device().id, call.launched, stream_); });
    }
    pending_.push_back(call);
    if (!stagesOutput) return;
    addCopy(staged, out, temporary.bytes);
    flush();
  }

  /// A rank's message to itself is a copy on either device. It runs after the pending collectives.
  void addCopy(const void* from, void* to, size_t bytes) {
    pending_.push_back({Collective::Send, from, nullptr, bytes, DataType::UInt8, {}, team_.rank(), stream_});
    pending_.push_back({Collective::Recv, nullptr, to, bytes, DataType::UInt8, {}, team_.rank(), stream_});
  }

  void flush() {
    if (!pending_.empty()) attempt([&] { detail::startCalls(team_, pending_); });
    pending_.clear();
  }

  /// A part that fails is a fault of the team, so the later parts go on, and only poison their outputs.
  template <class Action>
  void attempt(Action action) {
    try {
      action();
    } catch (const std::exception& error) {
      if (failure_) return;
      failure_ = std::current_exception();
      detail::abortWith(team_, "rank " + std::to_string(team_.rank()) + " could not start a call: " + error.what());
    }
  }

  Team& team_;
  Scaler& scaler_;
  const std::span<const Call> calls_;
  Stream stream_;
  std::vector<Temporary> temporaries_;  ///< One for each call.
  std::vector<size_t> copiedSends_;
  std::vector<TeamCall> pending_;
  std::exception_ptr failure_;
};

}  // namespace

void checkBatch(const Team& team, std::span<const Call> calls) {
  blamingEachCall(team, calls, [&] { detail::checkCalls(team, std::vector<TeamCall>(calls.begin(), calls.end())); });
  for (const Call& call : calls) {
    if (call.factor) blamingArguments(team, [&] { checkFactor(team, call); });
  }
}

void startBatch(Team& team, Scaler& scaler, std::span<const Call> calls) {
  const std::vector<Staging> plan = planStaging(team, calls);
  const auto isPlain = [](const Call& call) { return !call.factor && call.launched == nullptr; };
  if (!plan.empty() || !std::ranges::all_of(calls, isPlain)) {
    checkBatch(team, calls);
    StagedBatch(team, scaler, calls, plan).start();
  } else if (calls.size() == 1 && !calls.front().isMessage()) {
    blamingArguments(team, [&] { detail::startCalls(team, {static_cast<const TeamCall*>(calls.data()), 1}); });
  } else {
    blamingEachCall(team, calls, [&] { detail::startCalls(team, std::vector<TeamCall>(calls.begin(), calls.end())); });
  }
}

}  // namespace weft::nccl
