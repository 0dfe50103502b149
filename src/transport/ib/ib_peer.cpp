#include "transport/ib/ib_peer.hpp"

#include "base/log.hpp"

namespace weft::detail::ib {

namespace {

Mode chooseMode(const Port& own, const PortAddress& theirs, const std::string& peerName) {
  if (own.address.isEthernet != theirs.isEthernet) {
    const auto link = [](const PortAddress& port) { return port.isEthernet != 0 ? "RoCE" : "InfiniBand"; };
    throwInvalid("{} uses {}, but the NIC of {} uses {}; choose others with WEFT_HCA_DEVICES", own.describe(),
                 link(own.address), peerName, link(theirs));
  }
  if (theirs.isEthernet == 0 && !sharePartition(own.address, theirs)) {
    throwInvalid(
        "{} has the partition key {:#x}, which cannot talk to {:#x} at {}; choose another with WEFT_IB_PKEY_INDEX",
        own.describe(), own.address.pkey, theirs.pkey, peerName);
  }
  const Mode wanted = own.options.config.mode;
  const bool hasAtomics = own.address.hasAtomics != 0 && theirs.hasAtomics != 0;
  if (wanted == Mode::Default) return hasAtomics ? Mode::Host : Mode::HostNoAtomic;
  if (hasAtomics || wanted == Mode::HostNoAtomic) return wanted;
  throwInvalid("{} has no atomics; use the mode HostNoAtomic, or set WEFT_IBV_MODE=host-no-atomic",
               own.address.hasAtomics == 0 ? own.nic->name() : "the NIC of " + peerName);
}

std::vector<Port> pairRails(const IbEndpoint& ibEndpoint, const std::vector<PortAddress>& theirs,
                            const std::string& peerName) {
  std::vector<Port> ports;
  for (size_t rail = 0; rail < std::min(ibEndpoint.rails().size(), theirs.size()); ++rail) {
    const Port& port = ibEndpoint.portToward(rail, theirs[rail]);
    // A port that nobody has asked for is not worth the risk that no router joins it to the peer's.
    const bool isAskedFor = port.options.stripes.has_value();
    if (rail > 0 && !(isAskedFor ? shareFabric(port.address, theirs[rail]) : port.isOnRailOf(theirs[rail]))) {
      log(isAskedFor ? LogLevel::Warning : LogLevel::Info,
          text("transfers to {} use only {} of their NICs: the next pair shares no fabric or subnet", peerName, rail));
      break;
    }
    if (&port != &ibEndpoint.rails()[rail]) {
      log(LogLevel::Info, text("{} sends to {}, since it is on that peer's rail", port.describe(), peerName));
    }
    ports.push_back(port);
  }
  return ports;
}

}  // namespace

IbPeer::IbPeer(Peer& peer, IbEndpoint& ibEndpoint, const RdmaAddress& remote)
    : peer_(peer),
      ibEndpoint_(ibEndpoint),
      theirRails_(readRails(remote)),
      theirSink_(remote.sink),
      ownRails_(pairRails(ibEndpoint, theirRails_, peer.name())),
      mode_(chooseMode(ownRails_.front(), theirRails_.front(), peer.name())) {}

uint32_t IbPeer::maxMessage(size_t rail) const {
  return std::min(ownRails_[rail].address.maxMessage, theirRails_[rail].maxMessage);
}

void IbPeer::awaitTrue(const std::function<bool()>& ready) const {
  FaultDomain& domain = peer_.domain();
  const Deadline deadline(domain.timeout());
  const bool came = deadline.poll([&] {
    if (ready()) return true;
    domain.check();
    if (const char* how = peer_.howGone()) throwError(ErrorCode::RemoteError, "{} {}", peer_.name(), how);
    return false;
  });
  if (came) return;
  domain.fail({ErrorCode::Timeout, text("{} did not answer {} within {} s", peer_.name(), domain.options().ownName,
                                        toSeconds(deadline.limit()))});
}

std::optional<MemoryKey> IbPeer::tryRemoteKey(const Memory& memory, size_t rail) {
  const uint64_t nic = theirRails_[rail].nic;
  if (const std::optional<MemoryKey> known = memory.knownKey(nic)) return known;

  const std::scoped_lock lock(mutex_);
  auto asked = askedKeys_.extract({memory.region(), rail});  // A refusal takes it away, so that it can be asked again.
  const Pending<MemoryKey> pending =
      asked ? asked.mapped() : ask(KeyRequest{memory.region(), static_cast<uint32_t>(rail)});
  const std::optional<MemoryKey> key = pending.tryGet();
  if (key) {
    memory.learnKey(nic, *key);
  } else {
    askedKeys_.emplace(std::pair(memory.region(), rail), pending);
  }
  return key;
}

std::optional<MemoryKey> IbPeer::trySinkKey() {
  const std::scoped_lock lock(mutex_);
  if (!sinkKey_.isAsked()) sinkKey_ = ask(KeyRequest{theirSink_, 0});
  return sinkKey_.tryGet();
}

MemoryKey IbPeer::localKey(const Memory& memory, size_t rail) const { return localKey(memory, ownRails_[rail]); }

MemoryKey IbPeer::localKey(const Memory& memory, const Port& port) {
  if (const std::optional<MemoryKey> known = memory.knownKey(port.address.nic)) return *known;
  const std::shared_ptr<Region> region = Region::find(memory.region());
  if (!region) Region::throwClosed();
  const auto held = region->hold();
  try {
    return memory.learnKey(port.address.nic, keyFor(*region, port));
  } catch (const IbError& error) {
    throw Error(messageOf(error), ErrorCode::SystemError);  // Nothing has begun, so it need not become a fault.
  }
}

void IbPeer::report(const Port& port, const Failure& failure) {
  logFailure(failure, port);
  const std::scoped_lock lock(mutex_);
  if (!failure_) failure_ = faultOf(failure, peer_.domain(), port, peer_.name());
}

Flow IbPeer::raiseFailure() {
  const std::scoped_lock lock(mutex_);
  if (!failure_) return Flow::Asleep;
  if (!ping_.isOver(peer_)) return Flow::Waiting;
  if (peer_.howGone() == nullptr) peer_.domain().raise(*failure_);
  return Flow::Asleep;
}

void logFailure(const Failure& failure, const Port& port) {
  log(LogLevel::Info, text("a request failed on {}: {}", port.describe(), failure.describe()));
}

Fault faultOf(const Failure& failure, const FaultDomain& domain, const Port& port, const std::string& peerName) {
  return {ErrorCode::RemoteError, text("a request of {} to {} failed on {}: {}", domain.options().ownName, peerName,
                                       port.describe(), port.explain(failure))};
}

}  // namespace weft::detail::ib
