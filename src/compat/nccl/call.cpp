#include "compat/nccl/call.hpp"

#include "compat/nccl/errors.hpp"
#include "compat/nccl/gpu.hpp"

namespace weft::nccl {

namespace {

/// Does what comes before the team's part of a call. Returns memory that must be kept until that has been started.
std::shared_ptr<void> prepare(const Team& team, Scaler& scaler, Call& call) {
  std::shared_ptr<void> temporary;
  if (call.factor && call.count > 0) {
    const size_t count = call.kind == Kind::ReduceScatter ? call.count * team.size() : call.count;
    const bool outputFits = call.kind != Kind::ReduceScatter && call.out != nullptr;
    if (!outputFits) temporary = scaler.borrow(count * sizeOf(call.type), call.stream);
    void* scaled = outputFits ? call.out : temporary.get();
    scaler.scale(call.in, scaled, count, *call.factor, call.stream);
    call.in = scaled;
  }
  if (call.launched != nullptr) recordEvent(team.device().id, call.launched, call.stream);
  return temporary;
}

void pass(Team& team, const Call& call) {
  switch (call.kind) {
    case Kind::AllReduce:
      return team.allReduce(call.in, call.out, call.count, call.type, call.op, call.stream);
    case Kind::ReduceScatter:
      return team.reduceScatter(call.in, call.out, call.count, call.type, call.op, call.stream);
    case Kind::Reduce:
      return team.reduce(call.in, call.out, call.count, call.type, call.op, call.peer, call.stream);
    case Kind::AllGather:
      return team.allGather(call.in, call.out, call.count, call.type, call.stream);
    case Kind::AllToAll:
      return team.allToAll(call.in, call.out, call.count, call.type, call.stream);
    case Kind::Broadcast:
      return team.broadcast(call.in, call.out, call.count, call.type, call.peer, call.stream);
    case Kind::Gather:
      return team.gather(call.in, call.out, call.count, call.type, call.peer, call.stream);
    case Kind::Scatter:
      return team.scatter(call.in, call.out, call.count, call.type, call.peer, call.stream);
    case Kind::Send:
      return team.send(call.in, call.count, call.type, call.peer, call.stream);
    case Kind::Recv:
      return team.recv(call.out, call.count, call.type, call.peer, call.stream);
  }
}

}  // namespace

void startAlone(Team& team, Scaler& scaler, Call call) {
  const std::shared_ptr<void> temporary = prepare(team, scaler, call);
  blamingArguments(team, [&] { pass(team, call); });
}

void startAsBatch(Team& team, Scaler& scaler, std::span<Call> calls) {
  std::vector<std::shared_ptr<void>> temporaries;
  for (Call& call : calls) {
    if (std::shared_ptr<void> temporary = prepare(team, scaler, call)) temporaries.push_back(std::move(temporary));
  }
  team.batch([&] {
    for (const Call& call : calls) blamingArguments(team, [&] { pass(team, call); });
  });
}

}  // namespace weft::nccl
