#include "cli/bench/backend.hpp"

#include <fmt/format.h>

#include <array>

#include "cli/bench/library.hpp"
#include "cli/bench/mpi_module.hpp"

namespace weft::cli {

namespace {

/// NCCL, or Weft's library with the same name and symbols. Neither sees the other's.
struct NcclLibrary {
  Library code;
  std::string name;
};

// From nccl.h, which the build does not need.
constexpr int kFloat16 = 6;
constexpr int kFloat32 = 7;
constexpr int kSum = 0;
constexpr int kSymmetricWindow = 1;
struct NcclUniqueId {
  std::array<char, 128> bytes;
};

constexpr int kFirstToShareGpus = 23200;

/// By `Collective`. NCCL has no barrier, so its users sum one element.
constexpr std::array<const char*, kCollectiveNames.size()> kFunctions{
    "ncclAllReduce", "ncclAllGather", "ncclReduceScatter", "ncclAlltoAll", "ncclBroadcast",
    "ncclReduce",    "ncclGather",    "ncclScatter",       "ncclSend",     "ncclAllReduce"};

std::string pathOfWeftNccl() { return Library::pathOfOwn("libnccl.so.2"); }

class Nccl final : public Backend {
 public:
  Nccl(NcclLibrary library, const BenchOptions& options, Ranks& ranks)
      : library_(std::move(library)), type_(options.onGpu() ? kFloat16 : kFloat32) {
    for (const Collective collective : options.collectives) {
      functions_[static_cast<size_t>(collective)] = find(kFunctions[static_cast<size_t>(collective)]);
    }
    functions_[static_cast<size_t>(Collective::AllReduce)] = find("ncclAllReduce");
    NcclUniqueId id{};
    if (ranks.rank() == 0) invoke(find("ncclGetUniqueId"), &id);
    ranks.share(&id, sizeof id);
    invoke(find("ncclCommInitRank"), &communicator_, ranks.size(), id, ranks.rank());
  }

  ~Nccl() override {
    if (std::uncaught_exceptions() > 0) return;  // The other ranks may never join in.
    try {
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
    switch (call.collective) {
      case Collective::AllReduce:
      case Collective::ReduceScatter:
        return invoke(function, in, call.out, call.count, type_, kSum, communicator_, stream);
      case Collective::AllGather:
      case Collective::AllToAll:
        return invoke(function, in, call.out, call.count, type_, communicator_, stream);
      case Collective::Broadcast:
      case Collective::Gather:
      case Collective::Scatter:
        return invoke(function, in, call.out, call.count, type_, kRoot, communicator_, stream);
      case Collective::Reduce:
        return invoke(function, in, call.out, call.count, type_, kSum, kRoot, communicator_, stream);
      case Collective::SendRecv:
        invoke(groupStart_);
        invoke(function, in, call.count, type_, call.next(), communicator_, stream);
        invoke(receive_, call.out, call.count, type_, call.previous(), communicator_, stream);
        return invoke(groupEnd_);
      case Collective::Barrier:
        return invoke(function, in, call.out, size_t{1}, type_, kSum, communicator_, stream);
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

  [[noreturn]] void fail(const char* what, int result) const {
    const char* kind = library_.code.find<const char*(int)>("ncclGetErrorString")(result);
    const char* reason = library_.code.find<const char*(void*)>("ncclGetLastError")(communicator_);
    throw Error(fmt::format("{} of {} failed: {}. {}", what, library_.name, kind, reason), ErrorCode::SystemError);
  }

  NcclLibrary library_;
  int type_;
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
  if (options.against != "mpi") return;
  loadMpiModule();
  for (const Collective collective : options.collectives) {
    if (hasParts(collective) && options.countOf(collective, options.byteCounts().back()) > MpiModule::kLargestCount) {
      throw Error(std::string("MPI cannot count the elements of so large a ") + nameOf(collective) + "; lower --sizes",
                  ErrorCode::InvalidUsage);
    }
  }
}

std::unique_ptr<Backend> makeWeft(const BenchOptions& options, Ranks& ranks, Device device) {
  if (options.throughNccl()) return makeNccl(loadWeftNccl(), options, ranks);
  return std::make_unique<WeftTeam>(ranks, device);
}

std::unique_ptr<Backend> makePeer(const BenchOptions& options, Ranks& ranks) {
  if (options.against == "nccl") return makeNccl(loadRealNccl(options), options, ranks);
  return std::make_unique<Mpi>(ranks);
}

}  // namespace weft::cli
