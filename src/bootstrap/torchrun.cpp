// The store outlives a restart of the job, with all that dead ranks wrote, and nodes count restarts differently. So a
// rank reads only under a random key that it has just made. Rank 0 posts such a key as a challenge, each rank replies
// under it with its own, and rank 0 puts the id there.

#include "bootstrap/torchrun.hpp"

#include <poll.h>

#include <thread>

#include "base/settings.hpp"
#include "bootstrap/unique_id.hpp"

namespace weft::detail {

namespace {

// The numbers are those of c10d's TCPStoreBackend.hpp, since PyTorch 2.2.
enum class StoreQuery : uint8_t { Validate = 0, Set = 1, Get = 3, Check = 5 };
constexpr uint32_t kStoreMagic = 0x3C85F7CE;
constexpr uint8_t kStoreHasKeys = 0;

constexpr uint64_t kLongestStoreValue = 1024;

Bytes withLength(std::string_view value) { return Writer().put<uint64_t>(value.size()).putRaw(value).take(); }

}  // namespace

TorchStore::TorchStore(const AddressText& address)
    : name_(text("{}:{}", printable(address.host), address.port)),
      silenceLimit_(settings::kHeartbeatTimeout.seconds()) {
  int problem = 0;
  for (const Address& way : address.resolve()) {
    problem = dial(way);
    if (problem == 0) break;
  }
  if (problem != 0) fail("cannot be reached: " + describeErrno(problem));
  send(Writer().put(StoreQuery::Validate).put(kStoreMagic).take());
}

void TorchStore::set(std::string_view key, std::string_view value) {
  send(Writer().put(StoreQuery::Set).putRaw(withLength(key)).putRaw(withLength(value)).take());
}

std::optional<std::string> TorchStore::find(std::string_view key) {
  send(Writer().put(StoreQuery::Check).put<uint64_t>(1).putRaw(withLength(key)).take());
  if (receive<uint8_t>() != kStoreHasKeys) return std::nullopt;
  send(Writer().put(StoreQuery::Get).putRaw(withLength(key)).take());
  const auto length = receive<uint64_t>();
  if (length > kLongestStoreValue)
    fail(text("has {} bytes under {}, which Weft did not write", length, printable(key)));
  std::string value(length, '\0');
  receive(value);
  return value;
}

int TorchStore::dial(const Address& address) {
  socket_ = openSocket(address.family());
  if (connect(socket_.get(), address.get(), address.size()) != 0 && errno != EINPROGRESS) return errno;
  if (!awaitReady(POLLOUT)) return ETIMEDOUT;
  if (isConnectedToItself(socket_)) return ECONNREFUSED;
  int problem = 0;
  socklen_t size = sizeof problem;
  checkSystem(getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &problem, &size), "read a socket's state");
  return problem;
}

bool TorchStore::awaitReady(short ready) const {
  constexpr int kMilliseconds = 100;
  pollfd wanted{socket_.get(), ready, 0};
  for (const Deadline deadline(silenceLimit_); !deadline.passed();) {
    if (poll(&wanted, 1, kMilliseconds) > 0) return true;
  }
  return false;
}

void TorchStore::send(ByteView bytes) {
  while (!bytes.empty()) {
    if (!awaitReady(POLLOUT)) fail("takes no requests");
    const ssize_t sent = sendSome(socket_, bytes, File());
    if (sent < 0 && errno != EAGAIN && errno != EINTR) fail("has closed the connection");
    bytes = bytes.subspan(std::max<ssize_t>(sent, 0));
  }
}

void TorchStore::receive(std::span<char> room) {
  while (!room.empty()) {
    if (!awaitReady(POLLIN)) fail(text("has been silent for {} s", toSeconds(silenceLimit_)));
    const ssize_t received = recv(socket_.get(), room.data(), room.size(), 0);
    if (received == 0 || (received < 0 && errno != EAGAIN && errno != EINTR)) fail("has closed the connection");
    room = room.subspan(std::max<ssize_t>(received, 0));
  }
}

template <Plain T>
T TorchStore::receive() {
  T value{};
  receive({reinterpret_cast<char*>(&value), sizeof value});
  return value;
}

void TorchStore::fail(std::string_view problem) const {
  throwError(ErrorCode::RemoteError,
             "torchrun's store at {} (MASTER_ADDR and MASTER_PORT) {}. With WEFT_COMM_ID, ranks meet without it", name_,
             problem);
}

namespace {

using namespace std::chrono_literals;

constexpr const char* kChallengeKey = "/weft/call";

std::string freshStoreKey() { return "/weft/" + toHex(makeRandom<Token>()); }

std::string replyKey(const std::string& challenge, int rank) { return text("{}/{}", challenge, rank); }

/// Repeats `tryRead` until it finds what rank `writer` has yet to write.
template <class Look>
std::string awaitInStore(int writer, const Deadline& deadline, Look tryRead) {
  for (Duration pause = 1ms;; pause = std::min<Duration>(pause * 2, 100ms)) {
    if (std::optional<std::string> value = tryRead()) return *value;
    if (deadline.passed()) {
      throwError(ErrorCode::Timeout, "rank {}{} did not come to torchrun's store within {} s", writer,
                 writer == 0 ? ", or a rank that it waits for," : "", toSeconds(deadline.limit()));
    }
    std::this_thread::sleep_for(std::min(pause, deadline.left()));
    InterruptCheck::throwIfInterrupted();
  }
}

UniqueId distributeId(TorchStore& store, int size, const Deadline& deadline) {
  const std::string challenge = freshStoreKey();
  store.set(kChallengeKey, challenge);
  std::vector<std::string> names;
  for (int rank = 1; rank < size; ++rank) {
    names.push_back(awaitInStore(rank, deadline, [&] { return store.find(replyKey(challenge, rank)); }));
  }
  const UniqueId id = createSharedPublicId();
  for (const std::string& name : names) store.set(name, asText(id));
  store.find(kChallengeKey);  // Its answer shows that the store has all of the above.
  return id;
}

UniqueId askForId(TorchStore& store, int rank, const Deadline& deadline) {
  const std::string name = freshStoreKey();
  std::optional<std::string> answered;
  const std::string id = awaitInStore(0, deadline, [&] {
    if (const std::optional<std::string> challenge = store.find(kChallengeKey); challenge && challenge != answered) {
      store.set(replyKey(*challenge, rank), name);
      answered = challenge;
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
  return rank == 0 ? distributeId(store, size, deadline) : askForId(store, rank, deadline);
}

}  // namespace weft::detail
