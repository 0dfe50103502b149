#include "compat/nccl/call.hpp"

#include <algorithm>

#include "compat/nccl/errors.hpp"
#include "compat/nccl/gpu.hpp"

namespace weft::nccl {

namespace {

/// Null if the products do not fit in the output.
void* placeOfProducts(const Call& call) { return call.collective != Collective::ReduceScatter ? call.out : nullptr; }

/// Does what comes before the team's part of a call. Returns memory that must be kept until that has been started.
std::shared_ptr<void> prepare(const Team& team, Scaler& scaler, Call& call) {
  std::shared_ptr<void> temporary;
  call.isScaled = call.factor.has_value();
  if (call.factor && call.count > 0) {
    const size_t count = call.collective == Collective::ReduceScatter ? call.count * team.size() : call.count;
    if (placeOfProducts(call) == nullptr) temporary = scaler.borrow(count * sizeOf(call.type), call.stream);
    void* scaled = temporary ? temporary.get() : call.out;
    scaler.scale(call.in, scaled, count, *call.factor, call.stream);
    call.in = scaled;
  }
  if (call.launched != nullptr) recordEvent(team.device().id, call.launched, call.stream);
  return temporary;
}

void checkFactor(const Scaler& scaler, const Call& call) {
  if (call.factor && call.count > 0) scaler.check(call.in, placeOfProducts(call), *call.factor);
}

void checkEach(const Team& team, std::span<const Call> calls) {
  for (const Call& call : calls) blamingArguments(team, [&] { detail::checkCall(team, call); });
}

}  // namespace

void startAlone(Team& team, Scaler& scaler, Call call) {
  blamingArguments(team, [&] {
    if (call.factor) detail::checkCall(team, call);  // The multiplication writes to the output.
    checkFactor(scaler, call);
    const std::shared_ptr<void> temporary = prepare(team, scaler, call);
    detail::startCalls(team, {static_cast<detail::TeamCall*>(&call), 1});
  });
}

void checkAsBatch(const Team& team, const Scaler& scaler, std::span<const Call> calls) {
  try {
    detail::checkCalls(team, std::vector<detail::TeamCall>(calls.begin(), calls.end()));
  } catch (const Error&) {
    checkEach(team, calls);  // A bad argument has another code than calls that do not fit together.
    throw;
  }
  for (const Call& call : calls) checkFactor(scaler, call);
}

void startAsBatch(Team& team, Scaler& scaler, std::span<const Call> calls) {
  if (std::ranges::any_of(calls, [](const Call& call) { return call.factor.has_value(); }))
    checkAsBatch(team, scaler, calls);
  std::vector<std::shared_ptr<void>> temporaries;
  std::vector<detail::TeamCall> prepared;
  prepared.reserve(calls.size());
  for (Call call : calls) {
    if (std::shared_ptr<void> temporary = prepare(team, scaler, call)) temporaries.push_back(std::move(temporary));
    prepared.push_back(static_cast<const detail::TeamCall&>(call));
  }
  try {
    detail::startCalls(team, prepared);
  } catch (const Error&) {
    checkEach(team, calls);
    throw;
  }
}

}  // namespace weft::nccl
