// Turns any number of sends and receives into the work of one kernel.

#include "algorithms/send_recv/send_recv.hpp"

#include <bit>
#include <mutex>
#include <span>
#include <utility>

#include "algorithms/common/row_copy.hpp"
#include "algorithms/send_recv/transfers.hpp"

namespace weft::detail {

PipeShape planPipes(const TeamShape& shape, PipeKind kind) {
  constexpr uint64_t kChunk = 64 * kKiB;
  constexpr uint64_t kBufferedMessage = 512 * kKiB;  // NCCL buffers eight of these.
  const bool buffers = kind == PipeKind::Message;
  const uint32_t stripes = inPairs(std::min({shape.maxBlocks, shape.maxMessageBlocks, kMaxPipeStripes}));
  const uint32_t messageBytes = shape.isOnlyForMessages ? PipeSpace::kMessageBytesAlone : PipeSpace::kMessageBytes;
  const uint64_t room = (buffers ? messageBytes : PipeSpace::kCollectiveBytes) / std::max(shape.ranks - 1, 1) / stripes;

  // No longer than they need be, so that they stay in the cache. A GPU holds on to the last chunk that it has received.
  const uint64_t forMessages = (shape.onGpu ? 16 : 8) * kBufferedMessage / stripes;
  const uint64_t ring = std::bit_ceil(buffers ? forMessages : (shape.onGpu ? 2 : 16) * kChunk);
  const uint64_t slots = std::max<uint64_t>(std::bit_floor(std::min(room, ring) / kChunk), PipeHead::kLabels);
  const uint64_t most = room / slots;
  const bool isWholeKiB = most >= kKiB && most < kMoveUnitBytes;  // Then a chunk is whole units.
  const uint64_t slotBytes = isWholeKiB ? most / kKiB * kKiB : std::min(std::bit_floor(most), ring / slots);
  return {.slotBytes = static_cast<uint32_t>(slotBytes),
          .stripeBytes = static_cast<uint32_t>(buffers ? std::min(slotBytes, 8 * kKiB) : 8 * kKiB),
          .stripes = static_cast<uint16_t>(stripes),
          .slots = static_cast<uint8_t>(slots),
          .chunkSlots = static_cast<uint8_t>(std::min(kChunk / slotBytes, slots / 2))};
}

namespace {

constexpr Workspace kPipeWorkspace{"pipes", offsetof(PipeSpace, messageSlots) + PipeSpace::kMessageBytesAlone};

/// What a CPU thread adds to `TransferRun`: it moves the network's data, and reads large messages in a single copy.
struct CpuTransferHost {
  static constexpr bool kSingleCopy = true;

  void advanceNetwork() const { launcher.advanceNetwork(); }
  void combine(Rule rule, Move move, const char* addend) const { math.withRule(rule).reducePair(move, addend); }
  bool suits(const TransferMessage& message) const { return reader.suits(message.bytes); }
  bool exposes(const TransferMessage& message) const {
    if (!reader.canExpose(message.data)) return false;
    hasExposed = true;
    return true;
  }
  bool copyFromPeer(int peer, const char* from, const TransferMessage& message) const {
    const TeamView& team = launcher.view();
    return reader.read(team, peer, message.data, from, message.bytes) ||
           awaitAbortCause(team, call, Epoch::begin(team, call, *call.localProgress));
  }

  Launcher& launcher;
  const SingleCopyReader& reader;
  const KernelCall& call;
  const CpuMath& math;
  bool& hasExposed;
};

class SendRecv final : public Algorithm {
 public:
  explicit SendRecv(bool isAlone)
      : Algorithm({.name = "send-recv",
                   .collectives =
                       isAlone ? std::vector{Collective::Send} : std::vector{Collective::Send, Collective::AllToAllV},
                   .spansIslands = true}),
        isAlone_(isAlone) {}

  std::vector<Workspace> workspaces(bool /*onGpu*/) const override {
    if (isAlone_) return {kPipeWorkspace};
    return {{kPipeWorkspace.name, sizeof(PipeSpace)}, kBulkWorkspace};
  }

  void prepare(Launcher& launcher) override {
    for (const GpuKernel kernel : {findFewKernel(false), findFewKernel(true), findCopyingKernel<TableKernel>(),
                                   findCopyingKernel<BriefTransferKernel>(), findCopyingKernel<UploadKernel>(),
                                   findCopyingKernel<Rows>(), findCopyingKernel<PairReductions>()}) {
      launcher.load(kernel);
    }
    const TeamView& team = launcher.view();
    local_ = team.isInHostMemory
                 ? reinterpret_cast<PipeSpace::Local*>(launcher.allocate(sizeof *local_, nullptr, 0))
                 : &TeamView::workspaceIn<PipeSpace>(team.own, launcher.offsetOf(kPipeWorkspace))->local;
    const std::vector<int>& islands = launcher.islandOfRanks();
    int members = 0;
    for (const int island : islands) memberOfRanks_.push_back(island == islands[launcher.rank()] ? members++ : -1);
    for (int peer = 0; peer < team.size; ++peer) {
      for (const PipeKind kind : {PipeKind::Collective, PipeKind::Message}) {
        if (isAlone_ && kind == PipeKind::Collective) continue;
        pipes_[static_cast<size_t>(kind)].push_back(
            {pipeBetween(launcher, peer, team.rank, kind), pipeBetween(launcher, team.rank, peer, kind)});
      }
    }
    tableRoom_ = local_->transferTable;
  }

  void launch(Launcher& launcher, const CheckedCall& call) override {
    if (call.collective == Collective::AllToAllV) {  // The barrier checks the call.
      launcher.run({.collective = Collective::Barrier, .stream = call.stream, .signature = call.signature});
    }
    const std::unique_lock lock(reusedMutex_, std::try_to_lock);
    Lists fresh;
    Lists& lists = lock ? reused_ : fresh;
    const auto& transfers = *static_cast<const Transfers*>(call.arguments);
    lists.sorted = transfers.list;
    sortByPipe(lists.sorted, launcher.rank());
    copyOwn(launcher, call, lists.sorted);
    if (lists.sorted.empty() && call.out == nullptr) return;

    Grid grid{.blocks = 1, .threads = kBulkThreads, .beginsEpoch = false};
    TransferTable table = fillTable(launcher, call, lists, grid.blocks);
    // A block without a share ends at once. The pipes' stripes come in pairs, so it is within the budget.
    if (grid.blocks != inPairs(grid.blocks)) ++grid.blocks;
    const uint64_t cursors = table.queueCount > table.pollers() ? uint64_t{table.queueCount} * grid.blocks : 0;
    if (!launcher.shape().onGpu) {
      if (lists.cursors.size() < cursors) lists.cursors.resize(cursors);
      table.cursors = lists.cursors.data();
      return runOnCpu(launcher, call, table);
    }
    const bool combines =
        std::ranges::any_of(lists.sorted, [](const Transfer& each) { return each.addend != nullptr; });
    if (BriefTransfers brief; !combines && isBrief(lists) && tryFill(brief, table, lists)) {
      grid.threads = brief.queueCount * kWarpLanes;
      launcher.launchOnGpu(call, grid, findCopyingKernel<BriefTransferKernel>(), &brief);
    } else if (FewTransfers few; tryFill(few, table, lists)) {
      launcher.launchOnGpu(call, grid, findFewKernel(combines), &few);
    } else {
      upload(launcher, call.stream, table, lists, cursors);
      launcher.launchOnGpu(call, grid, findCopyingKernel<TableKernel>(), &table);
    }
  }

 private:
  using TableKernel = TransferKernel<TransferTable, true>;

  struct Lists {
    std::vector<Transfer> sorted;
    std::vector<TransferQueue> queues;
    std::vector<TransferMessage> messages;
    std::vector<PipeCursor<TransferTable>> cursors;
  };

  static GpuKernel findFewKernel(bool combines) {
    return combines ? findCopyingKernel<TransferKernel<FewTransfers, true>>()
                    : findCopyingKernel<TransferKernel<FewTransfers, false>>();
  }

  /// This rank's end. Both count within the island.
  Pipe pipeBetween(const Launcher& launcher, int sender, int receiver, PipeKind kind) const {
    const TeamView& team = launcher.view();
    const auto spaceOf = [&](int rank) {
      return TeamView::workspaceIn<PipeSpace>(team.scratch[rank], launcher.offsetOf(kPipeWorkspace));
    };
    const auto endsOf = [&](int rank) { return spaceOf(rank)->ends[static_cast<size_t>(kind)]; };
    const bool sends = sender == team.rank;
    const int peer = sends ? receiver : sender;
    char* slots = spaceOf(receiver)->messageSlots;
    if (kind == PipeKind::Collective) {
      auto* bulk = TeamView::workspaceIn<BulkSpace>(team.scratch[receiver], launcher.offsetOf(kBulkWorkspace));
      slots = reinterpret_cast<char*>(bulk->exchange + 2);
    }
    const PipeShape shape = planPipes(launcher.shape(), kind);
    return {.heads = endsOf(receiver)[sender].inbound,
            .tails = endsOf(sender)[receiver].outbound,
            .positions = local_->positions[static_cast<size_t>(kind)][peer][sends ? 1 : 0],
            .slots = slots + (sender > receiver ? sender - 1 : sender) * shape.bytes(),
            .status = team.status[peer],
            .shape = shape,
            .peer = peer};
  }

  /// Sends come first, and this rank's own messages last. Each rank begins with its neighbours, so that not all turn to
  /// the same peer at once.
  static void sortByPipe(std::span<Transfer> transfers, int self) {
    const auto place = [self](const Transfer& each) {
      // Unsigned, so that it counts round the ranks.
      const auto distance = static_cast<uint32_t>(each.sends ? each.peer - self : self - each.peer);
      return std::tuple(each.peer == self, !each.sends, distance);
    };
    if (!std::ranges::is_sorted(transfers, {}, place)) std::ranges::stable_sort(transfers, {}, place);
  }

  /// Takes this rank's messages to itself off the end of the list, and copies them.
  static void copyOwn(Launcher& launcher, const CheckedCall& call, std::vector<Transfer>& sorted) {
    const std::span own(std::ranges::find(sorted, launcher.rank(), &Transfer::peer), sorted.end());
    const size_t pairs = own.size() / 2;
    for (size_t index = 0; index < pairs; ++index) {
      const Transfer& received = own[pairs + index];
      copyRows(launcher, {.out = received.data, .outBytes = received.bytes, .stream = call.stream},
               {received.data, own[index].data, received.bytes, 0, nullptr, 1, false});
    }
    sorted.resize(sorted.size() - own.size());
  }

  /// Raises `blocks` to what the longest message takes.
  TransferTable fillTable(Launcher& launcher, const CheckedCall& call, Lists& lists, uint32_t& blocks) const {
    const auto& transfers = *static_cast<const Transfers*>(call.arguments);
    auto& [sorted, queues, messages, cursors] = lists;
    queues.clear();
    messages.clear();
    uint32_t sendingQueues = 0;
    for (uint32_t index = 0; index < sorted.size(); ++index) {
      const Transfer& each = sorted[index];
      const int member = memberOfRanks_[each.peer];
      const Pipe pipe = member >= 0 ? pipes_[static_cast<size_t>(transfers.kind)][member][each.sends ? 1 : 0]
                                    : launcher.networkPipe(each.peer, each.sends, transfers.kind, each.bytes);
      if (index == 0 || sorted[index - 1].peer != each.peer || sorted[index - 1].sends != each.sends) {
        queues.push_back({pipe, index, index});
        sendingQueues += each.sends ? 1 : 0;
      }
      ++queues.back().end;
      const bool isPartial = each.coverage.ranksOfFirst > 0;
      const Rule rule = isPartial ? Rule::of(call.type, call.op, each.coverage, std::ssize(memberOfRanks_)) : call.rule;
      const bool isOwnCall = each.signature != 0;
      messages.push_back({each.data,
                          each.addend,
                          each.bytes,
                          isOwnCall ? each.signature : call.signature,
                          isOwnCall ? each.ownCall : call.signature,
                          {rule.divisor, rule.firstWeight, rule.otherWeight}});
      blocks = std::max(blocks, pipe.shape.stripesFor(each.bytes));
    }
    const TransferHeader header{sendingQueues, static_cast<uint32_t>(queues.size()), transfers.sendsFirst,
                                transfers.kind};
    return {header, queues.data(), messages.data(), nullptr};
  }

  static void runOnCpu(Launcher& launcher, const CheckedCall& call, const TransferTable& table) {
    launcher.launchOnCpu<CpuMath>(call, [&](const TeamView& team, const KernelCall& arguments, const CpuMath& math) {
      Pass pass;
      bool hasExposed = false;
      const CpuTransferHost host{launcher, launcher.singleCopyReader(), arguments, math, hasExposed};
      const auto run = [&] { return TransferRun(team, arguments, table, pass, host).run(); };
      const bool succeeded = launcher.driveNetwork(*static_cast<const Transfers*>(call.arguments), std::ref(run));
      if (!succeeded && hasExposed) setAbortFlags(team);
      return succeeded;
    });
  }

  /// Whether a warp for each stripe moves the messages sooner than a block.
  static bool isBrief(const Lists& lists) {
    return !lists.queues.empty() && std::ranges::all_of(lists.queues, [&](const TransferQueue& queue) {
      return std::all_of(
          lists.messages.begin() + queue.first, lists.messages.begin() + queue.end,
          [&](const TransferMessage& each) { return each.bytes <= queue.pipe.shape.stripes * 16 * kKiB; });
    });
  }

  template <class Work>
  static bool tryFill(Work& work, const TransferHeader& header, const Lists& lists) {
    if (lists.queues.size() > Work::kMaxQueues || lists.messages.size() > Work::kMaxMessages) return false;
    static_cast<TransferHeader&>(work) = header;
    std::ranges::copy(lists.queues, work.queues);
    std::ranges::copy(lists.messages, work.messages);
    return true;
  }

  /// Has kernels store the table's arrays on the GPU, and points it there.
  void upload(Launcher& launcher, Stream stream, TransferTable& table, const Lists& lists, uint64_t cursors) {
    const std::span queues = std::as_bytes(std::span(lists.queues));
    const std::span messages = std::as_bytes(std::span(lists.messages));
    const uint64_t bytes = queues.size() + messages.size() + cursors * sizeof(PipeCursor<TransferTable>);
    if (bytes > tableRoom_.size()) {
      const uint64_t grown = std::bit_ceil(std::max<uint64_t>(bytes, 2 << 20));
      tableRoom_ = {launcher.allocate(grown, nullptr, 0), grown};
    }
    char* next = tableRoom_.data();
    const auto store = [&](std::span<const std::byte> array) {
      static_assert(sizeof(TransferQueue) % sizeof(uint64_t) == 0 && sizeof(TransferMessage) % sizeof(uint64_t) == 0);
      for (uint64_t at = 0; at < array.size(); at += sizeof(UploadKernel::words)) {
        const uint32_t count = std::min<uint64_t>(array.size() - at, sizeof(UploadKernel::words)) / sizeof(uint64_t);
        UploadKernel kernel{reinterpret_cast<uint64_t*>(next + at), count, {}};
        std::memcpy(kernel.words, &array[at], count * sizeof(uint64_t));
        launcher.launchOnGpu({.stream = stream}, {.blocks = 1, .threads = kBulkThreads, .beginsEpoch = false},
                             findCopyingKernel<UploadKernel>(), &kernel);
      }
      return std::exchange(next, next + array.size());
    };
    table.queues = reinterpret_cast<const TransferQueue*>(store(queues));
    table.messages = reinterpret_cast<const TransferMessage*>(store(messages));
    table.cursors = reinterpret_cast<PipeCursor<TransferTable>*>(next);
  }

  const bool isAlone_;
  PipeSpace::Local* local_ = nullptr;
  std::vector<int> memberOfRanks_;                                  ///< Each rank's index in this island, or -1.
  std::array<std::vector<std::array<Pipe, 2>>, kPipeKinds> pipes_;  ///< By kind, member, and whether this rank sends.
  /// Kernels with a table run one after the other, so all share one place on the GPU.
  std::span<char> tableRoom_;
  std::mutex reusedMutex_;
  Lists reused_;  ///< To avoid allocations.
};

}  // namespace

std::unique_ptr<Algorithm> makeSendRecv() { return std::make_unique<SendRecv>(false); }
std::unique_ptr<Algorithm> makeSendRecvAlone() { return std::make_unique<SendRecv>(true); }

}  // namespace weft::detail
