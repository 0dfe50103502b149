#include "fuzz/links.hpp"

namespace weft::fuzz {

namespace {

struct Deaf final : Link::Owner {
  void onFrame(Link& /*link*/, detail::Frame /*frame*/) override {}
  void onEnd(Link& /*link*/, const detail::LinkEnd& /*end*/) override {}
};

Bytes record(const std::function<void(Link&)>& speak) {
  auto [near, far] = socketPair();
  Deaf owner;
  std::shared_ptr<Link> link;
  serviceLoop().call([&] { link = Link::accept(serviceLoop(), std::move(near), kOptions, owner); });
  expect(far.prove(kKey));
  serviceLoop().call([&] {
    speak(*link);
    link->drop();
  });
  return far.receive(kOptions.maxPayloadBytes);
}

}  // namespace

detail::EventLoop& serviceLoop() {
  static const std::shared_ptr<detail::EventLoop> kLoop = detail::EventLoop::shared();
  return *kLoop;
}

std::pair<detail::File, test::RawSocket> socketPair() {
  std::array<int, 2> ends{};
  expect(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
  return {detail::File(ends[0]), test::RawSocket(detail::File(ends[1]))};
}

Bytes recordFrame(uint16_t type, const Bytes& payload) {
  return record([&](Link& link) { link.send(type, payload); });
}

Bytes recordFarewell() {
  return record([](Link& link) {
    link.afterDelivered({});
    link.leave();
  });
}

Bytes step(uint8_t client, const Bytes& bytes) { return Writer().put(client).putBytes(bytes).take(); }

Bytes joined(const std::vector<Bytes>& parts) {
  Writer all;
  for (const Bytes& part : parts) all.putRaw(part);
  return all.take();
}

void play(ByteView script, const Address& listener, const Key& key) {
  std::map<int, test::RawSocket> clients;
  Reader reader(script, "script");
  while (reader.rest().size() > sizeof(uint8_t) + sizeof(uint32_t)) {
    const int index = reader.get<uint8_t>() % 3;
    const size_t wanted = reader.get<uint32_t>();
    if (!clients.contains(index)) {
      test::RawSocket client = test::RawSocket::dial(listener);
      if (!client.prove(key)) break;
      clients.emplace(index, std::move(client));
    }
    clients.at(index).send(reader.getRaw(std::min(wanted, reader.rest().size())));
    serviceLoop().call([] {});
  }
  clients.clear();
  serviceLoop().call([] {});
}

Impostor::Impostor(ByteView answer) : answer_(answer) {
  serviceLoop().call(
      [this] { listener_ = detail::Listener::open(serviceLoop(), Address::local(name), kOptions, *this); });
}

Impostor::~Impostor() {
  serviceLoop().tearDown([this] { listener_->close(); });
}

void Impostor::onFrame(Link& link, detail::Frame /*frame*/) {
  socket_.emplace(link.takeSocket());
  socket_->send(answer_);
  socket_->hangUp();
  hasAnswered = true;
}

}  // namespace weft::fuzz
