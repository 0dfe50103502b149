#include "cli/bench/nccl.hpp"

#include <fmt/format.h>

#include <array>

namespace weft::cli {

namespace {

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

class Nccl final : public Contender {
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

}  // namespace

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

std::unique_ptr<Contender> makeNccl(const NcclLibrary& library, const BenchOptions& options, Ranks& ranks) {
  return std::make_unique<Nccl>(library, options, ranks);
}

}  // namespace weft::cli
