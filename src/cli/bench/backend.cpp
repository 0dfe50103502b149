#include "cli/bench/backend.hpp"

#include <fmt/format.h>

#include <array>
#include <climits>
#include <map>

#include "cli/bench/library.hpp"
#include "cli/bench/matmul.hpp"
#include "cli/bench/mpi_module.hpp"

namespace weft::cli {

namespace {

/// NCCL, or Weft's library with the same name and symbols. Neither sees the other's.
struct NcclLibrary {
  Library code;
  std::string name;
};

// From nccl.h, which the build does not need.
constexpr std::array<int, kTypeNames.size()> kNcclTypes{0, 1, 2, 3, 4, 5, 6, 9, 7, 8, 10, 11};  // By `DataType`.
constexpr std::array<int, 5> kNcclOperations{0, 1, 3, 2, 4};                                    // By `Operation`.
constexpr int kScalarOnHost = 1;
constexpr int kSymmetricWindow = 1;
struct NcclUniqueId {
  std::array<char, 128> bytes;
};
/// As in NCCL 2.17. Later ones take their defaults for the fields that they have added.
struct NcclConfig {
  size_t size = sizeof(NcclConfig);
  unsigned magic = 0xcafebeef;
  unsigned version = 21700;
  int blocking = INT_MIN;
  int clusterSize = INT_MIN;
  int minBlocks = INT_MIN;
  int maxBlocks = INT_MIN;
  const char* network = nullptr;
};

constexpr int kFirstToShareGpus = 23200;

/// By `Collective`. NCCL has no barrier, so its users sum one element.
constexpr std::array<const char*, kCollectiveNames.size()> kFunctions{
    "ncclAllReduce", "ncclAllGather", "ncclReduceScatter", "ncclAlltoAll", "ncclBroadcast",
    "ncclReduce",    "ncclGather",    "ncclScatter",       "ncclSend",     "ncclAllReduce"};

std::string pathOfWeftNccl() { return Library::pathOfOwn("libnccl.so.2"); }

class Nccl final : public Backend {
 public:
  /// With `blocks`, NCCL has that many channels. Otherwise it chooses.
  Nccl(NcclLibrary library, const BenchOptions& options, Ranks& ranks, std::optional<int> blocks = std::nullopt)
      : library_(std::move(library)) {
    for (const Collective collective : options.collectives) {
      functions_[static_cast<size_t>(collective)] = find(kFunctions[static_cast<size_t>(collective)]);
    }
    functions_[static_cast<size_t>(Collective::AllReduce)] = find("ncclAllReduce");
    NcclUniqueId id{};
    if (ranks.rank() == 0) invoke(find("ncclGetUniqueId"), &id);
    ranks.share(&id, sizeof id);
    if (blocks) {
      NcclConfig config{.minBlocks = *blocks, .maxBlocks = *blocks};
      invoke(find("ncclCommInitRankConfig"), &communicator_, ranks.size(), id, ranks.rank(), &config);
    } else {
      invoke(find("ncclCommInitRank"), &communicator_, ranks.size(), id, ranks.rank());
    }
  }

  ~Nccl() override {
    if (std::uncaught_exceptions() > 0) return;  // The other ranks may never join in.
    try {
      for (const auto& [type, sum] : premultipliedSums_) invoke(find("ncclRedOpDestroy"), sum, communicator_);
      for (void* window : windows_) invoke(find("ncclCommWindowDeregister"), communicator_, window);
      for (void* memory : allocations_) invoke(find("ncclMemFree"), memory);
      invoke(find("ncclCommDestroy"), communicator_);
    } catch (const Error& error) {
      static_cast<void>(std::fprintf(stderr, "weft: %s\n", error.what()));
    }
  }
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;

  std::string name() const override { return library_.name; }

  void start(const Call& call, Stream stream) override {
    const Function& function = functions_[static_cast<size_t>(call.collective)];
    const void* in = call.in;
    const int type = kNcclTypes[static_cast<size_t>(call.type)];
    const int operation = operationOf(call);
    switch (call.collective) {
      case Collective::AllReduce:
      case Collective::ReduceScatter:
        return invoke(function, in, call.out, call.count, type, operation, communicator_, stream);
      case Collective::AllGather:
      case Collective::AllToAll:
        return invoke(function, in, call.out, call.count, type, communicator_, stream);
      case Collective::Broadcast:
      case Collective::Gather:
      case Collective::Scatter:
        return invoke(function, in, call.out, call.count, type, kRoot, communicator_, stream);
      case Collective::Reduce:
        return invoke(function, in, call.out, call.count, type, operation, kRoot, communicator_, stream);
      case Collective::SendRecv:
        invoke(groupStart_);
        invoke(function, in, call.count, type, call.next(), communicator_, stream);
        invoke(receive_, call.out, call.count, type, call.previous(), communicator_, stream);
        return invoke(groupEnd_);
      case Collective::Barrier:
        return invoke(function, in, call.out, size_t{1}, type, operation, communicator_, stream);
    }
  }

  void check() const override {
    int result = 0;
    invoke(find("ncclCommGetAsyncError"), communicator_, &result);
    if (result != 0) fail("a call", result);
  }

  void* allocate(size_t bytes) override {
    invoke(find("ncclMemAlloc"), &allocations_.emplace_back(), bytes);
    adopt(allocations_.back(), bytes);
    return allocations_.back();
  }

  void adopt(void* memory, size_t bytes) override {
    invoke(find("ncclCommWindowRegister"), communicator_, memory, bytes, &windows_.emplace_back(), kSymmetricWindow);
  }

 private:
  struct Function {
    const char* name;
    void* address;
  };

  Function find(const char* name) const { return {name, library_.code.find<void>(name)}; }

  /// The arguments must have the types that nccl.h gives them.
  template <class... Arguments>
  void invoke(const Function& function, Arguments... arguments) const {
    const int result = reinterpret_cast<int (*)(Arguments...)>(function.address)(arguments...);
    if (result != 0) fail(function.name, result);
  }

  int operationOf(const Call& call) {
    if (call.operation != Operation::PremultipliedSum) return kNcclOperations[static_cast<size_t>(call.operation)];
    if (const auto known = premultipliedSums_.find(call.type); known != premultipliedSums_.end()) return known->second;
    uint64_t scalar = bitsOf(kScalar, call.type);
    int sum = 0;
    invoke(find("ncclRedOpCreatePreMulSum"), &sum, &scalar, kNcclTypes[static_cast<size_t>(call.type)], kScalarOnHost,
           communicator_);
    return premultipliedSums_[call.type] = sum;
  }

  [[noreturn]] void fail(const char* what, int result) const {
    const char* kind = library_.code.find<const char*(int)>("ncclGetErrorString")(result);
    const char* reason = library_.code.find<const char*(void*)>("ncclGetLastError")(communicator_);
    throw Error(fmt::format("{} of {} failed: {}. {}", what, library_.name, kind, reason), ErrorCode::SystemError);
  }

  NcclLibrary library_;
  std::map<DataType, int> premultipliedSums_;
  std::array<Function, kFunctions.size()> functions_{};
  Function groupStart_ = find("ncclGroupStart");
  Function groupEnd_ = find("ncclGroupEnd");
  Function receive_ = find("ncclRecv");
  void* communicator_ = nullptr;
  std::vector<void*> allocations_;
  std::vector<void*> windows_;
};

/// Throws if it cannot serve these options.
NcclLibrary loadRealNccl(const BenchOptions& options) {
  const auto reject = [](const std::string& message) { throw Error(message, ErrorCode::InvalidUsage); };
  if (dlsym(RTLD_DEFAULT, "ncclGetVersion") != nullptr) {
    reject("a preloaded NCCL would take the calls of the one that is measured; run without LD_PRELOAD");
  }
  const Library code(options.ncclLibrary, RTLD_LOCAL, "install NCCL, or give its path with --nccl");
  if (code.isAt(pathOfWeftNccl())) reject(options.ncclLibrary + " is Weft's own; give the path of NCCL with --nccl");

  int version = 0;
  code.find<int(int*)>("ncclGetVersion")(&version);
  const std::string name = fmt::format("NCCL {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
  if (!options.share.empty() && version < kFirstToShareGpus) {
    reject(name + " cannot put several ranks on one GPU; give the path of 2.32 or later with --nccl");
  }
  for (const Collective collective : options.collectives) code.find<void>(kFunctions[static_cast<size_t>(collective)]);
  return {code, name};
}

NcclLibrary loadWeftNccl() {
  return {{pathOfWeftNccl(), RTLD_LOCAL, "--interface nccl needs the library that is installed with Weft"}, "Weft"};
}

/// On the current device.
std::unique_ptr<Backend> makeNccl(const NcclLibrary& library, const BenchOptions& options, Ranks& ranks) {
  return std::make_unique<Nccl>(library, options, ranks);
}

class WeftTeam final : public Backend {
 public:
  WeftTeam(Ranks& ranks, const TeamOptions& options) : team_(ranks.makeBootstrap(), options) {}

  std::string name() const override { return "Weft"; }
  Team* team() override { return &team_; }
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
    constexpr std::array kOwnOperations{ReduceOp::Sum, ReduceOp::Product, ReduceOp::Min,
                                        ReduceOp::Max, ReduceOp::Average, ReduceOp::Sum};
    const ReduceOp op = kOwnOperations[static_cast<size_t>(call.operation)];
    TeamCall result{own, call.in, call.out, call.count, call.type, op, own == Send ? call.next() : kRoot, stream};
    if (call.operation == Operation::PremultipliedSum) result.scalar = Scalar{.bits = bitsOf(kScalar, call.type)};
    return result;
  }

  Team team_;
  std::vector<TeamBuffer> registered_;
};

const MpiModule& loadMpiModule() {
  // Open MPI's plug-ins look for its symbols in the global scope.
  const Library library(Library::pathOfOwn("bench_mpi.so"), RTLD_GLOBAL,
                        "--against mpi needs a Weft that was built where Open MPI's headers are installed");
  return *library.find<const MpiModule*()>("weftMpiModule")();
}

class Mpi final : public Backend {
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

void loadBackends(const BenchOptions& options) {
  // The real NCCL comes first: once Weft's is loaded, the name that they share leads to that one.
  if (options.against == "nccl") loadRealNccl(options);
  if (options.throughNccl()) loadWeftNccl();
  if (options.besideMatmul) Matmul::loadCublas(options.cublasLibrary);
  if (options.against != "mpi") return;
  loadMpiModule();
  for (const Collective collective : options.collectives) {
    const size_t count = options.countOf(options.usualWorkload(collective), options.byteCounts().back());
    if (hasParts(collective) && count > MpiModule::kLargestCount) {
      throw Error(std::string("MPI cannot count the elements of so large a ") + nameOf(collective) + "; lower --sizes",
                  ErrorCode::InvalidUsage);
    }
  }
}

std::unique_ptr<Backend> makeWeft(const BenchOptions& options, Ranks& ranks, Device device) {
  if (options.throughNccl()) return makeNccl(loadWeftNccl(), options, ranks);
  return std::make_unique<WeftTeam>(
      ranks, TeamOptions{.device = device, .maxBlocks = options.besideMatmul ? kOwnGpuBlocks : 0});
}

std::unique_ptr<Backend> makePeer(const BenchOptions& options, Ranks& ranks) {
  if (options.against == "nccl") return makeNccl(loadRealNccl(options), options, ranks);
  return std::make_unique<Mpi>(ranks);
}

std::vector<PeerVariant> makePeerVariants(const BenchOptions& options, Ranks& ranks) {
  // Windows have kernels of their own, and more blocks can only take more from a matrix product.
  if (options.against != "nccl" || options.keepsNcclDefault || options.registered || options.besideMatmul) return {};
  // By now NCCL has put the settings of its files into the environment too.
  if (ranks.largest(std::getenv("NCCL_PROTO") != nullptr ? 1 : 0) > 0) return {};
  const int budget = countIn("NCCL_MAX_CTAS");
  const NcclLibrary library = loadRealNccl(options);
  std::vector<PeerVariant> variants;
  for (const char* protocol : {"LL", "LL128", "Simple"}) {
    // NCCL reads this as each communicator forms, but NCCL_MIN_CTAS only once.
    setenv("NCCL_PROTO", protocol, 1);
    variants.push_back(
        {protocol, std::make_unique<Nccl>(library, options, ranks, budget > 0 ? budget : kOwnGpuBlocks)});
  }
  unsetenv("NCCL_PROTO");
  return variants;
}

Peer makePeerWithVariants(const BenchOptions& options, Ranks& ranks) {
  if (options.against.empty()) return {};
  return {makePeer(options, ranks), makePeerVariants(options, ranks)};
}

}  // namespace weft::cli
