// A peer's InfiniBand questions, put to the model of a NIC, which ends the process over what a real one would misread.

#include "fuzz/parser.hpp"
#include "transport/ib/target.hpp"

namespace weft::fuzz {
namespace {

namespace ib = detail::ib;

struct Questioned {
  std::shared_ptr<detail::EndpointServer> server = detail::EndpointServer::shared();
  ib::IbEndpoint ibEndpoint{Transport::IB0, DeviceType::CPU, {}};
};

template <class Asked>
Writer& ask(Writer& questions, const Asked& setupRequest) {
  return questions.putBytes(Writer().put(Asked::kKind).put(setupRequest).take());
}

std::vector<Bytes> nicQuestions() {
  const ib::PortAddress port = detail::perProcess<Questioned>().ibEndpoint.rails().front().address;
  Writer pairs;
  ask(ask(pairs, ib::PairRequest{port, {1, 2}, 0, 0}), ib::ReleaseRequest{1});
  Writer stream;
  ask(ask(stream, ib::PairRequest{port, {1, 2}, 0, 1}), ib::StreamRequest{{4096, 1, 16}});
  Writer keys;
  ask(ask(keys, ib::KeyRequest{standIn(0), 0}), ib::DynamicRequest{});
  return {pairs.take(), stream.take(), keys.take()};
}

/// A queue pair is connected to no port but this process's own.
Bytes towardOwnPort(ByteView setupRequest, const ib::PortAddress& own) {
  Reader reader(setupRequest, "question");
  if (reader.get<ib::SetupRequest>() != ib::SetupRequest::Pair) return {setupRequest.begin(), setupRequest.end()};
  auto pair = reader.get<ib::PairRequest>();
  pair.port.gid = own.gid;
  pair.port.lid = own.lid;
  return Writer().put(ib::SetupRequest::Pair).put(pair).take();
}

void answerQuestions(ByteView input) {
  auto& questioned = detail::perProcess<Questioned>();
  const detail::RdmaAddress own = questioned.ibEndpoint.address();
  const Bytes questions = withNames(input, {own.sink});
  ib::Target target(questioned.ibEndpoint, *questioned.server, [](const std::string&, bool) {});
  accepts([&] {
    for (Reader reader(questions, "input"); !reader.rest().empty();) {
      const Bytes setupRequest = towardOwnPort(reader.getBytes(), ib::readRails(own).front());
      accepts([&] { target.answer(setupRequest); });
    }
  });
  target.close(false);
}

}  // namespace

const Parser kNicQuestions{nicQuestions, answerQuestions};

}  // namespace weft::fuzz
