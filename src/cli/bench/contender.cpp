#include "cli/bench/contender.hpp"

#include "cli/bench/library.hpp"
#include "cli/bench/mpi_module.hpp"
#include "cli/bench/nccl.hpp"

namespace weft::cli {

namespace {

class WeftTeam final : public Contender {
 public:
  WeftTeam(Ranks& ranks, Device device)
      : team_(ranks.makeBootstrap(), {device}),
        type_(device.type == DeviceType::GPU ? DataType::Float16 : DataType::Float32) {}

  std::string name() const override { return "Weft"; }
  const Team* team() const override { return &team_; }
  void check() const override { team_.check(); }
  void* allocate(size_t bytes) override { return registered_.emplace_back(team_.allocate(bytes)).data(); }
  void adopt(void* memory, size_t bytes) override { registered_.push_back(team_.registerBuffer(memory, bytes)); }

  std::string algorithmFor(const Call& call) const override { return team_.algorithmFor(translate(call, nullptr)); }

  void start(const Call& call, Stream stream) override {
    const TeamCall first = translate(call, stream);
    if (call.collective != Collective::SendRecv) {
      team_.submit(&first, 1, {.isAsync = false});
      return;
    }
    std::array<TeamCall, 2> pair{first, first};
    pair[1].collective = weft::Collective::Recv;
    pair[1].root = call.previous();
    team_.submit(pair.data(), pair.size(), {.isAsync = false});
  }

 private:
  TeamCall translate(const Call& call, Stream stream) const {
    using enum weft::Collective;
    constexpr std::array kOwn{AllReduce, AllGather, ReduceScatter, AllToAll, Broadcast,
                              Reduce,    Gather,    Scatter,       Send,     Barrier};
    const weft::Collective own = kOwn[static_cast<size_t>(call.collective)];
    return {own, call.in, call.out, call.count, type_, ReduceOp::Sum, own == Send ? call.next() : kRoot, stream};
  }

  Team team_;
  DataType type_;
  std::vector<TeamBuffer> registered_;
};

const MpiModule& loadMpiModule() {
  // Open MPI's plug-ins look for its symbols in the global scope.
  const Library library(Library::pathOfOwn("bench_mpi.so"), RTLD_GLOBAL,
                        "--against mpi needs a Weft that was built where Open MPI's headers are installed");
  return *library.find<const MpiModule*()>("weftMpiModule")();
}

class Mpi final : public Contender {
 public:
  explicit Mpi(Ranks& ranks) : module_(loadMpiModule()), world_(module_.start()) {
    if (world_.rank != ranks.rank() || world_.size != ranks.size()) {
      throw Error("MPI does not know the ranks of this launcher; --against mpi needs mpirun, or srun with PMIx",
                  ErrorCode::InvalidUsage);
    }
  }
  ~Mpi() override {
    if (std::uncaught_exceptions() == 0) module_.stop();  // It waits for all ranks.
  }
  Mpi(const Mpi&) = delete;
  Mpi& operator=(const Mpi&) = delete;

  std::string name() const override { return world_.library; }
  void start(const Call& call, Stream /*stream*/) override { module_.run(call); }

 private:
  const MpiModule& module_;
  MpiModule::World world_;
};

}  // namespace

void loadContenders(const BenchOptions& options) {
  // The real NCCL comes first: once Weft's is loaded, the name that they share leads to that one.
  if (options.against == "nccl") loadRealNccl(options);
  if (options.throughNccl()) loadWeftNccl();
  if (options.against != "mpi") return;
  loadMpiModule();
  for (const Collective collective : options.collectives) {
    if (hasParts(collective) && options.countOf(collective, options.byteCounts().back()) > MpiModule::kLargestCount) {
      throw Error(std::string("MPI cannot count the elements of so large a ") + nameOf(collective) + "; lower --sizes",
                  ErrorCode::InvalidUsage);
    }
  }
}

std::unique_ptr<Contender> makeWeft(const BenchOptions& options, Ranks& ranks, Device device) {
  if (options.throughNccl()) return makeNccl(loadWeftNccl(), options, ranks);
  return std::make_unique<WeftTeam>(ranks, device);
}

std::unique_ptr<Contender> makePeer(const BenchOptions& options, Ranks& ranks) {
  if (options.against == "nccl") return makeNccl(loadRealNccl(options), options, ranks);
  return std::make_unique<Mpi>(ranks);
}

}  // namespace weft::cli
