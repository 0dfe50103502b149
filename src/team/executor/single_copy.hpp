#pragma once

#include <weft/algorithm.hpp>
#include <weft/bootstrap.hpp>

#include "base/key.hpp"
#include "fault/fault_domain.hpp"
#include "platform/gpu.hpp"

namespace weft::detail {

class PeerReader final : public SingleCopyReader {
 public:
  /// Collective, for the whole team. `domain` outlives it.
  PeerReader(Bootstrap& bootstrap, const std::vector<int>& members, FaultDomain& domain);
  PeerReader(const PeerReader&) = delete;
  PeerReader& operator=(const PeerReader&) = delete;

  bool suits(uint64_t bytes) const override;
  bool canExpose(const void* memory) const override;
  bool read(const TeamView& team, int peer, char* to, const char* from, uint64_t bytes) const override;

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
