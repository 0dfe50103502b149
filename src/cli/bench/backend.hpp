#pragma once

#include "cli/bench/call.hpp"
#include "cli/bench/options.hpp"
#include "cli/bench/ranks.hpp"

namespace weft::cli {

/// A communicator of one of the libraries that are measured. All ranks make each call.
class Backend {
 public:
  Backend() = default;
  virtual ~Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  /// Empty unless it is a team of Weft's.
  virtual std::string algorithmFor(const Call& /*call*/) const { return ""; }

  virtual std::string name() const = 0;
  /// Null unless the library is called through one.
  virtual Team* team() { return nullptr; }
  virtual void start(const Call& call, Stream stream) = 0;
  /// Throws if a call has failed since it was started.
  virtual void check() const {}
  /// Registered memory that lives as long as this object, or null if the library has no such thing.
  virtual void* allocate(size_t /*bytes*/) { return nullptr; }
  /// Registers what another library has allocated.
  virtual void adopt(void* /*memory*/, size_t /*bytes*/) {}
};

/// Loads the libraries that the options ask for, and throws if one cannot serve them.
void loadBackends(const BenchOptions& options);
std::unique_ptr<Backend> makeWeft(const BenchOptions& options, Ranks& ranks, Device device);
std::unique_ptr<Backend> makePeer(const BenchOptions& options, Ranks& ranks);

/// A communicator of the peer with other settings than its own, which may be faster at some sizes.
struct PeerVariant {
  std::string protocol;
  std::unique_ptr<Backend> backend;
};

/// The library that Weft is measured against, if there is one.
struct Peer {
  /// With its version; empty if there is none.
  std::string name() const { return backend ? backend->name() : ""; }
  bool hasVariants() const { return !variants.empty(); }

  std::unique_ptr<Backend> backend;
  std::vector<PeerVariant> variants;
};

inline constexpr const char* kNcclAtItsBest =
    "NCCL is at its best: the fastest of its default and of each protocol with all its blocks.";

/// After `makePeer`. For NCCL, one for each protocol with all blocks of the budget, unless the user has chosen.
std::vector<PeerVariant> makePeerVariants(const BenchOptions& options, Ranks& ranks);
/// Both, if the options ask for a peer.
Peer makePeerWithVariants(const BenchOptions& options, Ranks& ranks);

}  // namespace weft::cli
