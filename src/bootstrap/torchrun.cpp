// The store outlives a restart of the job, with all that dead ranks wrote, and nodes count restarts differently. So
// nothing in it is believed unless it lies under a name that the reader has just made up: rank 0 calls with one, each
// rank replies there with its own, and gets the id under that.

#include "bootstrap/torchrun.hpp"

#include <thread>

#include "base/log.hpp"
#include "base/settings.hpp"
#include "bootstrap/meeting.hpp"
#include "bootstrap/torch_store.hpp"

namespace weft::detail {

namespace {

using namespace std::chrono_literals;

constexpr const char* kCallKey = "/weft/call";

std::string freshStoreKey() { return "/weft/" + toHex(makeRandom<Token>()); }

std::string replyKey(const std::string& call, int rank) { return text("{}/{}", call, rank); }

/// An id that only those who know `WEFT_SECRET` can read or make. Each rank's `name` gives it another mask.
struct SealedId {
  UniqueId masked;
  Key proof;

  static SealedId seal(const UniqueId& id, const std::string& name) {
    return {toggleMask(id, name), authenticate(keyFor(name), asText(id))};
  }

  UniqueId open(const std::string& name) const {
    const UniqueId id = toggleMask(masked, name);
    if (sameProof(proof, authenticate(keyFor(name), asText(id)))) return id;
    throwInvalid("this rank and rank 0 differ in WEFT_SECRET");
  }

 private:
  static Key keyFor(const std::string& name) {
    return authenticate(deriveKey("store " + settings::kSecret.string()), name);
  }

  static UniqueId toggleMask(UniqueId id, const std::string& name) {
    for (size_t at = 0; at < id.size(); at += sizeof(Key)) {
      const Key mask = authenticate(keyFor(name), text("mask {}", at));
      for (size_t byte = 0; byte < mask.size(); ++byte) id[at + byte] ^= mask[byte];
    }
    return id;
  }
};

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
    Vigil::throwIfInterrupted();
  }
}

UniqueId handOutId(TorchStore& store, int size, const Deadline& deadline) {
  if (settings::kSecret.string().empty()) {
    log(LogLevel::Warning, "WEFT_SECRET is not set, so anyone who can reach torchrun's store can join this job");
  }
  const std::string call = freshStoreKey();
  store.set(kCallKey, call);
  std::vector<std::string> names;
  for (int rank = 1; rank < size; ++rank) {
    names.push_back(awaitInStore(rank, deadline, [&] { return store.find(replyKey(call, rank)); }));
  }
  const UniqueId id = openMeeting();
  for (const std::string& name : names) {
    const Bytes sealed = Writer().put(SealedId::seal(id, name)).take();
    store.set(name, {sealed.data(), sealed.size()});
  }
  store.find(kCallKey);  // Its answer shows that the store has all of the above.
  return id;
}

UniqueId askForId(TorchStore& store, int rank, const Deadline& deadline) {
  const std::string name = freshStoreKey();
  std::optional<std::string> answered;
  const std::string sealed = awaitInStore(0, deadline, [&] {
    if (const std::optional<std::string> call = store.find(kCallKey); call && call != answered) {
      store.set(replyKey(*call, rank), name);
      answered = call;
    }
    return store.find(name);
  });
  return Reader(sealed, "id in torchrun's store").get<SealedId>().open(name);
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
