// A peer's InfiniBand questions, put to the model of a NIC, which ends the process over what a real one would misread.

#include "fuzz/parser.hpp"
#include "transport/ib/target.hpp"

namespace weft::fuzz {
namespace {

namespace ib = detail::ib;

struct Questioned {
  std::shared_ptr<detail::EndpointServer> server = detail::EndpointServer::shared();
  ib::Site site{Transport::IB0, DeviceType::CPU, {}};
};

template <class Asked>
Writer& ask(Writer& questions, const Asked& question) {
  return questions.putBytes(Writer().put(Asked::kKind).put(question).take());
}

std::vector<Bytes> nicQuestions() {
  const ib::PortAddress port = detail::perProcess<Questioned>().site.offer().rails.front();
  Writer pairs;
  ask(ask(pairs, ib::PairQuestion{port, {1, 2}, 0, 0}), ib::ReleaseQuestion{1});
  Writer stream;
  ask(ask(stream, ib::PairQuestion{port, {1, 2}, 0, 1}), ib::StreamQuestion{{4096, 1, 16}});
  Writer keys;
  ask(ask(keys, ib::KeyQuestion{standIn(0), 0}), ib::DynamicQuestion{});
  return {pairs.take(), stream.take(), keys.take()};
}

/// A queue pair is connected to no port but this process's own.
Bytes towardOwnPort(ByteView question, const ib::PortAddress& own) {
  Reader reader(question, "question");
  if (reader.get<ib::Question>() != ib::Question::Pair) return {question.begin(), question.end()};
  auto pair = reader.get<ib::PairQuestion>();
  pair.port.gid = own.gid;
  pair.port.lid = own.lid;
  return Writer().put(ib::Question::Pair).put(pair).take();
}

void answerQuestions(ByteView input) {
  auto& questioned = detail::perProcess<Questioned>();
  const ib::Offer own = questioned.site.offer();
  const Bytes questions = withNames(input, {own.sink});
  ib::Target target(questioned.site, *questioned.server, [](const std::string&, bool) {});
  accepts([&] {
    for (Reader reader(questions, "input"); !reader.rest().empty();) {
      const Bytes question = towardOwnPort(reader.getBytes(), own.rails.front());
      accepts([&] { target.answer(question); });
    }
  });
  target.close(false);
}

}  // namespace

const Parser kNicQuestions{nicQuestions, answerQuestions};

}  // namespace weft::fuzz
