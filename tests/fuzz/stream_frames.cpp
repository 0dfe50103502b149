// Both ends of a stream. Their memory is a heap block of its own, so AddressSanitizer sees any step outside it.

#include <sys/eventfd.h>

#include "core/connection_state.hpp"
#include "fuzz/links.hpp"
#include "transport/tcp/requester.hpp"
#include "transport/tcp/responder.hpp"

namespace weft::fuzz {
namespace {

using detail::Flow;
using detail::inside;
using detail::Job;
using detail::Reply;
using detail::Verb;

constexpr size_t kStreamedBytes = 1024;

/// Hands out the input in pieces, whose size its first byte gives, and takes whatever is sent.
class InputWire final : public detail::Wire {
 public:
  explicit InputWire(ByteView input) : reader_(input, "input"), piece_(reader_.get<uint8_t>() + 1) {}

  const detail::File& wakeUpFile() const override { return wakeUpFile_; }
  bool checksMemory() const override { return piece_ % 2 == 0; }
  bool finish() override { return true; }

  Carried send(std::span<const iovec> parts) override {
    size_t bytes = 0;
    for (const iovec& part : parts) bytes += Writer().putRaw({startOf(part), part.iov_len}).take().size();
    return {Flow::Moved, bytes};
  }

  Carried receive(std::span<const iovec> parts) override {
    const ByteView taken = reader_.getRaw(std::min({piece_, parts.front().iov_len, reader_.rest().size()}));
    std::ranges::copy(taken, startOf(parts.front()));
    return {taken.empty() ? Flow::Asleep : Flow::Moved, taken.size()};
  }

  /// Enough for either end to take all of it.
  size_t turns() const { return reader_.rest().size() / std::min<size_t>(piece_, sizeof(Reply)) + 2; }

 private:
  static char* startOf(const iovec& part) { return static_cast<char*>(part.iov_base); }

  Reader reader_;
  size_t piece_;
  detail::File wakeUpFile_{eventfd(0, EFD_CLOEXEC)};
};

struct Streamed {
  /// One of each kind, on the same memory at both ends.
  std::vector<Job> jobs() const {
    const std::array segments{Segment{0, 512, 40}, Segment{kStreamedBytes - 8, 64, 8}};
    std::vector<Job> made;
    for (const Verb verb : {Verb::Write, Verb::Read, Verb::Store, Verb::FetchAdd, Verb::CompareSwap}) {
      detail::Operation operation{verb, &inside(memory), &inside(memory), segments};
      if (isAtomic(verb)) operation.result = std::make_shared<uint64_t>();
      made.emplace_back(operation, 0, operation.bytes());
    }
    return made;
  }

  std::shared_ptr<Context> context = Context::create();
  Bytes bytes = Bytes(kStreamedBytes);
  RegisteredMemory memory = context->registerMemory(bytes.data(), bytes.size(), Transport::Ethernet);
};

std::vector<Bytes> streamRequests() {
  Writer requests;
  requests.put<uint8_t>(100);
  for (Job& job : detail::perProcess<Streamed>().jobs()) {
    Job::Frame frame = job.takeFrame();
    std::ranges::copy(standIn(0), frame.head.begin() + offsetof(detail::RequestHeader, region));
    requests.putRaw(frame.head).putRaw(Bytes(job.verb() == Verb::Write ? frame.body.bytesLeft() : 0));
  }
  return {requests.take()};
}

void respond(ByteView input) {
  const Bytes requests = withNames(input, {inside(detail::perProcess<Streamed>().memory).region()});
  auto wire = std::make_unique<InputWire>(requests);
  const size_t turns = wire->turns();
  const auto responder = std::make_shared<detail::Responder>(
      serviceLoop(), std::move(wire),
      [](const std::string& reason, bool) { expect(detail::printable(reason) == reason); });
  serviceLoop().call([&] {
    for (size_t turn = 0; turn < turns; ++turn) responder->onReady(0);
    responder->close();
  });
}

std::vector<Bytes> streamReplies() {
  Writer replies;
  replies.put<uint8_t>(100).put(Reply{Reply::Type::Done, 1, 0}).put(Reply{Reply::Type::Data, 2, 48}).putRaw(Bytes(48));
  return {replies.put(Reply{Reply::Type::Value, 4, 1}).put(Reply{Reply::Type::Value, 5, 2}).take()};
}

void request(ByteView replies) {
  const Streamed& streamed = detail::perProcess<Streamed>();
  const auto wire = std::make_shared<InputWire>(replies);
  const size_t turns = wire->turns();
  const Endpoint endpoint = streamed.context->createEndpoint({Transport::SharedMemory, DeviceType::CPU});
  const Connection connection = streamed.context->connect(endpoint, endpoint);
  detail::StreamProgress progress;
  const auto requester = std::make_shared<detail::Requester>(serviceLoop(), inside(connection).peer, progress, 0);
  detail::Ticket ticket = 0;
  for (Job& job : streamed.jobs()) requester->submit(++ticket, std::move(job));
  requester->attach(wire, "");
  serviceLoop().call([&] {
    for (size_t turn = 0; turn < turns; ++turn) requester->onReady(0);
    requester->close();
  });
  connection.check();
}

}  // namespace

const Parser kStreamRequests{streamRequests, respond};
const Parser kStreamReplies{streamReplies, request};

}  // namespace weft::fuzz
