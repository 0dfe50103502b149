#pragma once

#include <pshmem.h>

#include <map>

#include "frontends/shmem/group.hpp"
#include "frontends/shmem/job.hpp"

namespace weft::shmem {

/// What a `shmem_ctx_t` points to.
struct Context {
  HeapContext context;
  shmem_team_t team;
  const Group* numbering;  ///< Null for the world's.
};

/// The state of OpenSHMEM, from `shmem_init` to `shmem_finalize`.
class World {
 public:
  /// Ends the job outside that time.
  static World& get(const char* function) {
    if (current == nullptr) dieOfAbsence(function);
    return *current;
  }
  static void start(const char* function);
  static void finish(const char* function);
  [[noreturn]] void exitAll(int status);

  Job& job() { return job_; }
  /// Null for `SHMEM_TEAM_INVALID`.
  Group* find(shmem_team_t team);
  /// The same, but throws then.
  Group& groupOf(shmem_team_t team);
  Group& activeSet(int start, int logStride, int size);
  shmem_team_t add(std::unique_ptr<Group> group);
  Context& addContext(shmem_team_t team);
  /// These two complete the requests of the contexts that end.
  void remove(shmem_team_t team);
  void remove(shmem_ctx_t ctx);

 private:
  explicit World(std::span<char> globals);
  [[noreturn]] static void dieOfAbsence(const char* function);

  static inline World* current = nullptr;

  Job job_;
  Group all_;
  std::unique_ptr<Group> shared_;

  std::mutex mutex_;
  std::map<const void*, std::unique_ptr<Group>> teams_;
  std::map<const void*, std::unique_ptr<Context>> contexts_;
  uint32_t contextsMade_ = 0;
  std::mutex activeSetsMutex_;  ///< Held while one is made.
  std::map<std::array<int, 3>, Group> activeSets_;
};

}  // namespace weft::shmem
