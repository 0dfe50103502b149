#include "cli/bench/nccl.hpp"

#include <fmt/format.h>

#include <array>

namespace weft::cli {

namespace {

// From nccl.h, which the build does not need.
constexpr int kFloat16 = 6;
constexpr int kSum = 0;
constexpr int kSymmetricWindow = 1;
struct NcclUniqueId {
  std::array<char, 128> bytes;
};

constexpr int kFirstToShareGpus = 23200;

Library load(const BenchOptions& options) {
  return {options.ncclLibrary, "install NCCL, or give its path with --nccl"};
}

}  // namespace

std::string Nccl::check(const BenchOptions& options) {
  int code = 0;
  load(options).find<int(int*)>("ncclGetVersion")(&code);
  std::string version = fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
  if (!options.share.empty() && code < kFirstToShareGpus) {
    throw Error(
        fmt::format("NCCL {} cannot put several ranks on one GPU; give the path of 2.32 or later with --nccl", version),
        ErrorCode::InvalidUsage);
  }
  return version;
}

template <class... Arguments>
void Nccl::call(const char* function, Arguments... arguments) const {
  require(library_.find<int(Arguments...)>(function)(arguments...), function);
}

void Nccl::require(int result, const char* function) const {
  if (result == 0) return;
  const char* reason = library_.find<const char*(int)>("ncclGetErrorString")(result);
  throw Error(fmt::format("{} failed: {}", function, reason), ErrorCode::SystemError);
}

Nccl::Nccl(const BenchOptions& options, Ranks& ranks)
    : library_(load(options)),
      name_("NCCL " + check(options)),
      allReduce_(library_.find<std::remove_pointer_t<decltype(allReduce_)>>("ncclAllReduce")) {
  NcclUniqueId id{};
  if (ranks.rank() == 0) call("ncclGetUniqueId", &id);
  ranks.share(&id, sizeof id);
  call("ncclCommInitRank", &communicator_, ranks.size(), id, ranks.rank());
}

Nccl::~Nccl() {
  if (std::uncaught_exceptions() > 0) return;  // The other ranks may never join in.
  try {
    for (const auto& [window, memory] : windows_) {
      call("ncclCommWindowDeregister", communicator_, window);
      call("ncclMemFree", memory);
    }
    call("ncclCommDestroy", communicator_);
  } catch (const Error& error) {
    static_cast<void>(std::fprintf(stderr, "weft: %s\n", error.what()));
  }
}

void* Nccl::allocateWindow(size_t bytes) {
  auto& [window, memory] = windows_.emplace_back();
  call("ncclMemAlloc", &memory, bytes);
  call("ncclCommWindowRegister", communicator_, memory, bytes, &window, kSymmetricWindow);
  return memory;
}

void Nccl::sumHalves(const void* in, void* out, size_t count, Stream stream) const {
  require(allReduce_(in, out, count, kFloat16, kSum, communicator_, stream), "ncclAllReduce");
}

}  // namespace weft::cli
