#include "algorithms/registry.hpp"

#include <fmt/ranges.h>

#include <utility>

#include "algorithms/all_reduce/bulk.hpp"
#include "algorithms/all_reduce/mirror.hpp"
#include "algorithms/all_reduce/one_shot.hpp"
#include "algorithms/all_reduce/two_shot.hpp"
#include "algorithms/exchange/bulk_exchange.hpp"
#include "algorithms/exchange/packet_exchange.hpp"
#include "algorithms/hierarchical/hierarchical.hpp"
#include "algorithms/rms_norm/rms_norm.hpp"
#include "algorithms/send_recv/send_recv.hpp"
#include "algorithms/signature.hpp"
#include "base/errors.hpp"
#include "base/per_process.hpp"
#include "base/serialization.hpp"
#include "base/settings.hpp"

namespace weft {

namespace detail {

namespace {

struct Registry {
  using enum Parts;

  std::mutex& mutex = forkSafeMutex<Registry>();
  /// In the order of `Collective`. Calls read those below the count without the lock.
  std::array<CollectiveInfo, kMaxCollectives> collectives{{{"allReduce", One, One, true},
                                                           {"reduceScatter", PerRank, One, true},
                                                           {"reduce", One, OneOnRoot, true},
                                                           {"allGather", One, PerRank},
                                                           {"allToAll", PerRank, PerRank},
                                                           {"broadcast", OneOnRoot, One},
                                                           {"gather", One, PerRankOnRoot},
                                                           {"scatter", PerRankOnRoot, One},
                                                           {"barrier", None, None},
                                                           {"allReduceRmsNorm", One, One},
                                                           {"allToAllV", None, None},
                                                           {"send", One, None},
                                                           {"recv", None, One},
                                                           {"allocate or registerBuffer", None, None},
                                                           {"split", None, None},
                                                           {"grow", None, None},
                                                           {"a heap's collective call", None, None},
                                                           {"suspend", None, None},
                                                           {"a step between islands", None, None}}};
  std::atomic<size_t> collectiveCount = static_cast<size_t>(Collective::FirstRegistered);
  /// Where several take a call by default, the later one gets it.
  std::vector<AlgorithmFactory> algorithms{
      makeSendRecv,
      std::make_unique<Hierarchical>,
      std::make_unique<BulkAllReduce>,
      std::make_unique<BulkExchange>,
      std::make_unique<MirrorAllReduce>,
      std::make_unique<MirrorExchange>,
      std::make_unique<TwoShotAllReduce>,
      std::make_unique<OneShotAllReduce>,
      std::make_unique<PacketExchange>,
      makeTwoStepNorm,
      makeBulkNorm,
      makeTwoShotNorm,
      makeOneShotNorm,
  };
};

/// A forked child has the same. Never destroyed, since programs make calls from their static destructors.
Registry& registry() {
  static auto& all = *new Registry;
  return all;
}

/// Names go into traces and tuning tables as they are.
void checkName(std::string_view name, bool mayHaveCapitals) {
  if (isWellFormedName(name, mayHaveCapitals) && name != kBuiltInChoice) return;
  throwInvalid(R"(the name "{}" must have from 1 to 32 {}letters, digits, - and _, and must not be "{}")",
               printable(name), mayHaveCapitals ? "" : "lower-case ", kBuiltInChoice);
}

Algorithm::Support supportOf(const Algorithm& algorithm, const TeamShape& shape, const CheckedCall& call) {
  return shape.islands == 1 || algorithm.traits().spansIslands ? algorithm.supports(shape, call)
                                                               : Algorithm::Support::None;
}

}  // namespace

bool isWellFormedName(std::string_view name, bool mayHaveCapitals) {
  const auto isAllowed = [&](char c) {
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '-' || c == '_' ||
           (mayHaveCapitals && c >= 'A' && c <= 'Z');
  };
  return !name.empty() && name.size() <= 32 && std::ranges::all_of(name, isAllowed);
}

const CollectiveInfo* findCollective(Collective collective) {
  const auto index = static_cast<size_t>(collective);
  return index < registry().collectiveCount ? &registry().collectives[index] : nullptr;
}

std::vector<AlgorithmFactory> registeredAlgorithms() {
  const std::scoped_lock lock(registry().mutex);
  return registry().algorithms;
}

AlgorithmSet::AlgorithmSet(const std::vector<AlgorithmFactory>& factories, bool onGpu, bool hasPackets) {
  constexpr size_t kAlignment = 256;
  scratchBytes_ = hasPackets ? sizeof(Scratch) : roundUp(offsetof(Scratch, packets), kAlignment);
  constexpr size_t kMaxWorkspaceBytes = size_t{1} << 40;
  byCollective_.resize(static_cast<size_t>(Collective::FirstRegistered));
  for (const AlgorithmFactory& make : factories) {
    Algorithm& algorithm = **all_.insert(all_.begin(), make());
    for (const Collective collective : algorithm.traits().collectives) {
      const auto index = static_cast<size_t>(collective);
      byCollective_.resize(std::max(byCollective_.size(), index + 1));
      byCollective_[index].insert(byCollective_[index].begin(), &algorithm);
    }
    for (const Workspace& wanted : algorithm.workspaces(onGpu)) {
      if (wanted.bytes > kMaxWorkspaceBytes) throwInvalid("the workspace {} is over 1 TiB", printable(wanted.name));
      const auto found = std::ranges::find(workspaces_, wanted.name, [](const auto& each) { return each.first.name; });
      Workspace& shared = (found != workspaces_.end() ? *found : workspaces_.emplace_back(wanted, 0)).first;
      shared.bytes = std::max(shared.bytes, wanted.bytes);
    }
  }
  for (auto& [workspace, offset] : workspaces_) {
    offset = std::exchange(scratchBytes_, scratchBytes_ + roundUp(workspace.bytes, kAlignment));
  }
}

uint64_t AlgorithmSet::fingerprint() const {
  Writer writer;
  for (const auto& algorithm : all_) {
    writer.putBytes(algorithm->traits().name);
    for (const Collective each : algorithm->traits().collectives) writer.put(each).putBytes(infoOf(each).name);
  }
  for (const auto& [workspace, offset] : workspaces_) writer.putBytes(workspace.name).put(workspace.bytes);
  return hashOf(writer.take());
}

std::vector<std::string> AlgorithmSet::names(std::optional<Collective> collective) const {
  std::vector<std::string> found;
  for (const auto& algorithm : all_) {
    const Algorithm::Traits& traits = algorithm->traits();
    const bool serves = !collective || std::ranges::count(traits.collectives, *collective) > 0;
    if (serves && std::ranges::count(found, traits.name) == 0) found.push_back(traits.name);
  }
  return found;
}

std::string AlgorithmSet::readSetting() const {
  std::vector<std::string> all = names();
  all.emplace(all.begin(), kBuiltInChoice);
  const std::string choices = text("{}", fmt::join(all, ", "));
  Setting setting = settings::kAlgorithm;
  setting.choices = choices;
  return all[setting.choice()];
}

uint64_t AlgorithmSet::offsetOf(const Workspace& workspace) const {
  for (const auto& [known, offset] : workspaces_) {
    if (known.name == workspace.name && known.bytes >= workspace.bytes) return offset;
  }
  throwInvalid("no algorithm has asked for a workspace {} of {} bytes", printable(workspace.name), workspace.bytes);
}

void AlgorithmSet::prepare(Launcher& launcher) const {
  for (const auto& algorithm : all_) algorithm->prepare(launcher);
}

void AlgorithmSet::prefer(std::string_view name, const std::vector<TuningRow>& rows) {
  preferred_ = name != kBuiltInChoice ? name : "";
  tuned_ = rows;
}

Algorithm& AlgorithmSet::choose(const TeamShape& shape, const CheckedCall& call) const {
  if (Algorithm* named = preferred_.empty() ? nullptr : find(preferred_, shape, call)) return *named;
  if (call.collective == Collective::AllReduce && call.bytes > 0 && shape.islands == 1) {
    const auto row = std::ranges::lower_bound(tuned_, call.bytes, {}, &TuningRow::bytes);
    if (Algorithm* tuned = row == tuned_.end() ? nullptr : find(row->algorithm, shape, call)) return *tuned;
  }
  for (Algorithm* algorithm : candidatesFor(call.collective)) {
    if (supportOf(*algorithm, shape, call) == Algorithm::Support::ByDefault) return *algorithm;
  }
  if (shape.isOnlyForMessages)
    throwInvalid("the team is only for messages, and cannot make {}", describeSignature(call.signature));
  throwInvalid("no algorithm supports {} on {}; a team has those that were registered before it formed",
               describeSignature(call.signature), shape.islands > 1 ? "a team of several islands" : "this team");
}

Algorithm* AlgorithmSet::find(std::string_view name, const TeamShape& shape, const CheckedCall& call) const {
  for (Algorithm* each : candidatesFor(call.collective)) {
    if (each->traits().name == name && supportOf(*each, shape, call) != Algorithm::Support::None) return each;
  }
  return nullptr;
}

const std::vector<Algorithm*>& AlgorithmSet::candidatesFor(Collective collective) const {
  const auto index = static_cast<size_t>(collective);
  // A `Recv` reaches its algorithm as a `Send`, so its list is empty.
  return byCollective_[index < byCollective_.size() ? index : static_cast<size_t>(Collective::Recv)];
}

}  // namespace detail

const CollectiveInfo& infoOf(Collective collective) {
  const CollectiveInfo* info = detail::findCollective(collective);
  if (info == nullptr) detail::throwInvalid("{} is not a Collective", static_cast<int>(collective));
  return *info;
}

Collective registerCollective(const CollectiveInfo& info) {
  detail::checkName(info.name, true);
  auto& [mutex, collectives, count, algorithms] = detail::registry();
  const std::scoped_lock lock(mutex);
  if (std::ranges::count(collectives, info.name, &CollectiveInfo::name) > 0) {
    detail::throwInvalid("there is a collective {} already", info.name);
  }
  if (count == collectives.size()) detail::throwInvalid("there is no room for more than {} collectives", count.load());
  collectives[count] = info;
  return static_cast<Collective>(count++);
}

void registerAlgorithm(const AlgorithmFactory& make) {
  const std::unique_ptr<Algorithm> sample = make ? make() : nullptr;
  if (!sample) detail::throwInvalid("the factory of an algorithm is empty, or makes none");
  detail::checkName(sample->traits().name, false);
  for (const Collective collective : sample->traits().collectives) {
    const std::string& name = infoOf(collective).name;
    if (std::ranges::count(algorithmNames(collective), sample->traits().name) > 0) {
      detail::throwInvalid("{} has an algorithm {} already", name, sample->traits().name);
    }
    if (collective < Collective::Recv || collective >= Collective::FirstRegistered) continue;
    detail::throwInvalid("{} cannot have an algorithm of a program's", name);
  }
  const std::scoped_lock lock(detail::registry().mutex);
  detail::registry().algorithms.push_back(make);
}

std::vector<std::string> algorithmNames(Collective collective) {
  return detail::AlgorithmSet(detail::registeredAlgorithms(), false).names(collective);
}

}  // namespace weft
