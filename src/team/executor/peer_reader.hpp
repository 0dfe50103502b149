#pragma once

#include <weft/bootstrap.hpp>
#include <weft/device/team/team_view.hpp>

#include "base/key.hpp"
#include "fault/fault_domain.hpp"
#include "platform/gpu.hpp"

namespace weft::detail {

/// Reads the plain memory of a CPU island's members by cross-memory attach, which takes one copy where the scratch
/// takes two. A rank exposes a buffer until its readers have said that they are done, or until it sets their abort
/// flags.
class PeerReader {
 public:
  /// Collective, for the whole team. `domain` outlives it.
  PeerReader(Bootstrap& bootstrap, const std::vector<int>& members, FaultDomain& domain);
  PeerReader(const PeerReader&) = delete;
  PeerReader& operator=(const PeerReader&) = delete;

  /// Whether the system calls pay for a part this long. All members get the same answer.
  bool suits(uint64_t bytes) const;
  bool canExpose(const void* memory) const;
  /// False if the bytes are of no use. Then this rank's `Scratch::abortFlag` is set.
  bool read(const TeamView& team, int peer, char* to, const char* from, uint64_t bytes) const;

 private:
  /// The token shows that an id is still that process's, and means the same in this one's namespace.
  struct Owner {
    pid_t process;
    int rank;
    const Token* place;
    Token token;
  };

  /// Returns an `errno`, or 0.
  static int copyFrom(const Owner& owner, char* to, const char* from, uint64_t bytes);

  FaultDomain& domain_;
  Gpu* const gpu_ = findStartedGpu();
  const Token token_ = makeRandom<Token>();
  std::vector<Owner> owners_;  ///< Empty unless each member can read all others.
};

}  // namespace weft::detail
