// The store outlives a restart of the job, with all that dead ranks wrote, and nodes count restarts differently. So
// nothing in it is believed unless it lies under a name that the reader has just made up: rank 0 calls with one, each
// rank replies there with its own, and gets the id under that.

#include "bootstrap/torchrun.hpp"

#include <thread>

#include "base/settings.hpp"
#include "bootstrap/meeting.hpp"
#include "bootstrap/torch_store.hpp"

namespace weft::detail {

namespace {

using namespace std::chrono_literals;

constexpr const char* kCallKey = "/weft/call";

std::string freshStoreKey() { return "/weft/" + toHex(makeRandom<Token>()); }

std::string replyKey(const std::string& call, int rank) { return text("{}/{}", call, rank); }

/// Repeats `look` until it finds what rank `writer` has yet to write.
template <class Look>
std::string awaitInStore(int writer, const Deadline& deadline, Look look) {
  for (Duration pause = 1ms;; pause = std::min<Duration>(pause * 2, 100ms)) {
    if (std::optional<std::string> value = look()) return *value;
    if (deadline.passed()) {
      throwError(ErrorCode::Timeout, "rank {}{} did not come to torchrun's store within {} s", writer,
                 writer == 0 ? ", or a rank that it waits for," : "", toSeconds(deadline.limit()));
    }
    std::this_thread::sleep_for(std::min(pause, deadline.left()));
    InterruptCheck::throwIfInterrupted();
  }
}

UniqueId handOutId(TorchStore& store, int size, const Deadline& deadline) {
  const std::string call = freshStoreKey();
  store.set(kCallKey, call);
  std::vector<std::string> names;
  for (int rank = 1; rank < size; ++rank) {
    names.push_back(awaitInStore(rank, deadline, [&] { return store.find(replyKey(call, rank)); }));
  }
  const UniqueId id = openMeetingWithPublicId();
  for (const std::string& name : names) store.set(name, asText(id));
  store.find(kCallKey);  // Its answer shows that the store has all of the above.
  return id;
}

UniqueId askForId(TorchStore& store, int rank, const Deadline& deadline) {
  const std::string name = freshStoreKey();
  std::optional<std::string> answered;
  const std::string id = awaitInStore(0, deadline, [&] {
    if (const std::optional<std::string> call = store.find(kCallKey); call && call != answered) {
      store.set(replyKey(*call, rank), name);
      answered = call;
    }
    return store.find(name);
  });
  return readPublicId(id);
}

}  // namespace

UniqueId agreeThroughTorchrun(int rank, int size, const Deadline& deadline) {
  const std::string host = environment("MASTER_ADDR");
  const int port = parseInteger(environment("MASTER_PORT")).value_or(0);
  if (host.empty() || port < 1 || port > UINT16_MAX) {
    throwInvalid(R"(MASTER_ADDR is "{}" and MASTER_PORT is "{}", which is not the address of torchrun's store)",
                 printable(host), printable(environment("MASTER_PORT")));
  }
  TorchStore store({"", host, port});
  return rank == 0 ? handOutId(store, size, deadline) : askForId(store, rank, deadline);
}

}  // namespace weft::detail
