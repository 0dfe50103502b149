#include "cli/bench/contender.hpp"

#include "cli/bench/library.hpp"
#include "cli/bench/mpi_module.hpp"
#include "cli/bench/nccl.hpp"

namespace weft::cli {

namespace {

class WeftTeam final : public Contender {
 public:
  WeftTeam(Ranks& ranks, Device device)
      : team_(ranks.meet(), {device}), type_(device.type == DeviceType::GPU ? DataType::Float16 : DataType::Float32) {}

  std::string name() const override { return "Weft"; }
  const Team* team() const override { return &team_; }
  void check() const override { team_.check(); }
  void* allocate(size_t bytes) override { return registered_.emplace_back(team_.allocate(bytes)).data(); }
  void adopt(void* memory, size_t bytes) override { registered_.push_back(team_.registerBuffer(memory, bytes)); }

  void start(const Call& call, Stream stream) override {
    switch (call.collective) {
      case Collective::AllReduce:
        return team_.allReduce(call.in, call.out, call.count, type_, ReduceOp::Sum, stream);
      case Collective::AllGather:
        return team_.allGather(call.in, call.out, call.count, type_, stream);
      case Collective::ReduceScatter:
        return team_.reduceScatter(call.in, call.out, call.count, type_, ReduceOp::Sum, stream);
      case Collective::AllToAll:
        return team_.allToAll(call.in, call.out, call.count, type_, stream);
      case Collective::Broadcast:
        return team_.broadcast(call.in, call.out, call.count, type_, kRoot, stream);
      case Collective::Reduce:
        return team_.reduce(call.in, call.out, call.count, type_, ReduceOp::Sum, kRoot, stream);
      case Collective::Gather:
        return team_.gather(call.in, call.out, call.count, type_, kRoot, stream);
      case Collective::Scatter:
        return team_.scatter(call.in, call.out, call.count, type_, kRoot, stream);
      case Collective::SendRecv:
        return team_.batch([&] {
          team_.send(call.in, call.count, type_, call.next(), stream);
          team_.recv(call.out, call.count, type_, call.previous(), stream);
        });
      case Collective::Barrier:
        return team_.barrier(stream);
    }
  }

 private:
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
