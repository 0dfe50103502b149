#pragma once

#include "transport/ib/device_path.hpp"
#include "transport/ib/poster.hpp"
#include "transport/tcp/stream_carrier.hpp"

namespace weft::detail::ib {

/// `IB0` to `IB7`. What the NICs can do alone, they do. The rest goes to the peer's process, as a stream on the same
/// queue pair: memory that a NIC cannot reach, and words where there are no atomics.
class IbCarrier final : public Carrier, public DevicePosting {
 public:
  IbCarrier(Peer& peer, IbEndpoint& ibEndpoint, const RdmaAddress& remote);
  ~IbCarrier() override;
  IbCarrier(const IbCarrier&) = delete;
  IbCarrier& operator=(const IbCarrier&) = delete;

  bool isPreparedFor(const Operation& operation) override;
  std::optional<Ticket> tryStart(const Operation& operation) override;
  void dispatch() override;
  Ticket latest() override { return latest_; }
  bool reached(Ticket ticket) override;
  bool isBusyForDevices() override;
  void stop() override;
  std::unique_ptr<PipeHandshake> startHandshake(uint32_t number, bool dials, ByteView message) override {
    return startSocketHandshake(peer_, number, dials, message);
  }

  bool hasRdma() const override { return true; }
  bool signalsWithAtomics() const override {
    return ibPeer_.mode() != Mode::HostNoAtomic && ibPeer_.theirRails().front().avoidsAtomics == 0;
  }
  bool suitsGpuDirect() const override;
  bool reachesDirectly(const Memory& local) override;
  std::optional<uint32_t> tryOpenFlow(uint32_t stream, std::span<const Operation> samples) override;
  DevicePosting* devicePosting() override { return ibPeer_.mode() == Mode::Device ? this : nullptr; }

 private:
  enum class Route { NotYet, Direct, Stream, Nowhere };

  NicWindow localWindow(const Memory& memory) override { return ib::localWindow(ibPeer_, memory); }
  NicWindow remoteWindow(const Memory& memory) override { return ib::remoteWindow(ibPeer_, memory); }
  bool sharesNicWith(const DevicePosting& other) const override;
  std::unique_ptr<DevicePath> openPath(const DevicePath* sibling) override;
  NicPath* portPath() override;
  void finishPortPosts() const noexcept override;
  uint64_t portPosts() const override;
  bool isBehindPortPosts(uint64_t posts) override;

  Poster& posterOf(uint32_t flow) { return posters_.at(flow); }
  Flow advancePosters();
  Route prepareFlow(uint32_t flow, std::span<const Operation> samples);
  Route findRoute(const Operation& operation);
  Route findKeys(const Operation& operation, size_t index);
  Route findStripe(const Operation& operation, size_t rail);
  size_t railsFor(const Operation& operation) const;
  bool isStreamOpen();
  bool tryDirect(const Operation& operation, Ticket ticket);
  bool tryStream(const Operation& operation, Ticket ticket);
  bool hasReached(Ticket ticket);
  void allowForAbsence();
  void failForAbsence();
  Flow progress() noexcept;

  Peer& peer_;
  IbPeer ibPeer_;

  std::mutex pathMutex_;
  std::unique_ptr<IbDevicePath> path_;
  std::atomic<DeviceQueue*> portQueue_ = nullptr;  ///< Publishes that of `path_` to threads that must not wait for it.

  std::mutex mutex_;
  std::map<uint32_t, Poster> posters_;  ///< By flow.
  Poster& poster_ = posters_.try_emplace(0, ibPeer_).first->second;
  size_t rails_ = ibPeer_.ownRails().size();
  uint64_t followedPosts_ = NicQueue::kStart;
  std::vector<Poster::Keys> keys_;  ///< Of the operation that is being started.

  std::unique_ptr<RingWire> wire_;  ///< Until the peer has answered.
  Pending<RingAddress> remoteRing_;
  std::unique_ptr<StreamCarrier> stream_;
  RecyclingQueue<std::pair<Ticket, Ticket>> inStream_;  ///< Our ticket, and the stream's.
  Ticket lastOrderedInStream_ = 0;                      ///< Later requests may overtake only signals.

  std::atomic<Ticket> latest_ = 0;
  /// By flow: the last operation but for signals, which a peer that has left does not need.
  std::map<uint32_t, Ticket> lastNeeded_{{0, 0}};
  std::optional<Clock::time_point> goneSince_;
  bool stopped_ = false;

  std::optional<ProgressThread> progressThread_;
  std::optional<FinishAtExit> atExit_;
};

}  // namespace weft::detail::ib
