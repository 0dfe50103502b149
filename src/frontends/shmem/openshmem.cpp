// The functions of <shmem.h>. Each is defined as pshmem_NAME, of which shmem_NAME is a weak alias.

#include <weft/shmem_calls.hpp>

#include "frontends/shmem/world.hpp"

// NOLINTBEGIN(readability-identifier-naming, bugprone-macro-parentheses, clang-diagnostic-reserved-*)

using namespace weft::shmem;
using namespace weft::detail::shmem;

namespace {

using weft::SymmetricHeap;

constexpr Context kDefaultContext{{}, nullptr, nullptr};

const Context& contextOf(const char* function, shmem_ctx_t ctx) {
  if (ctx == SHMEM_CTX_INVALID) die(function, "the context is SHMEM_CTX_INVALID");
  return ctx == SHMEM_CTX_DEFAULT ? kDefaultContext : *reinterpret_cast<const Context*>(ctx);
}

[[gnu::noinline]] int translate(const char* function, const Group& group, int pe) {
  if (group.peOf(pe) >= 0) return group.peOf(pe);
  die(function,
      "PE " + std::to_string(pe) + " is out of range for the context's team of " + std::to_string(group.size()));
}

void quietTo(const char* function, const Context& given, const int* pes, size_t count) {
  World::get(function);  // Also with no PEs, a call outside the job is a mistake.
  if (pes == nullptr && count > 0) die(function, "target_pes is a null pointer");
  for (const int pe : std::span(pes, count)) {
    CheckedHeap(function).quietTo(given.numbering != nullptr ? translate(function, *given.numbering, pe) : pe,
                                  given.context);
  }
}

uint64_t* lockWord(volatile long* lock) { return reinterpret_cast<uint64_t*>(const_cast<long*>(lock)); }

// These two take their work as a plain function, so that several hundred collectives share one copy of them.

template <class Work>
void callWork(const void* work, Group& group, const char* function) {
  (*static_cast<const Work*>(work))(group, function);
}

struct Collective {
  template <class Work>
  explicit Collective(const Work& work) : call(callWork<Work>), work(&work) {}

  void (*call)(const void*, Group&, const char*);
  const void* work;
};

[[gnu::noinline]] int onTeam(const char* function, shmem_team_t team, Collective collective) {
  World& world = World::get(function);
  return world.job().attempt(function, 1, [&] {
    collective.call(collective.work, world.groupOf(team), function);
    return 0;
  });
}

[[gnu::noinline]] void onActiveSet(const char* function, int start, int logStride, int size, Collective collective) {
  orDie(function,
        [&] { collective.call(collective.work, World::get(function).activeSet(start, logStride, size), function); });
}

void* allocate(const char* function, size_t size, size_t alignment = SymmetricHeap::kDefaultAlignment) {
  Job& job = World::get(function).job();
  if (size == 0) return nullptr;
  CheckedHeap(function).quiet();
  return job.attempt<void*>(function, nullptr, [&] { return job.heap().allocate(size, alignment); });
}

int split(const char* function, shmem_team_t parent, shmem_team_t* made, const shmem_team_config_t* config, long mask,
          const std::function<std::pair<int, int>(const Group&)>& colorAndKey) {
  World& world = World::get(function);
  *made = SHMEM_TEAM_INVALID;
  if (parent == SHMEM_TEAM_INVALID) return 1;
  return world.job().attempt(function, 1, [&] {
    const auto [color, key] = colorAndKey(world.groupOf(parent));
    std::unique_ptr<Group> group = world.groupOf(parent).split(color, key);
    if (group && config != nullptr && (mask & SHMEM_TEAM_NUM_CONTEXTS) != 0) group->contexts = config->num_contexts;
    *made = world.add(std::move(group));
    return 0;
  });
}

}  // namespace

extern "C" {

#define WEFT_ON_HEAP(RESULT, NAME, PARAMETERS, ...)                      \
  RESULT pshmem_##NAME PARAMETERS {                                      \
    [[maybe_unused]] constexpr Callers kCallers = Callers::Thread;       \
    [[maybe_unused]] constexpr weft::HeapContext context{};              \
    [[maybe_unused]] constexpr std::identity rank;                       \
    return static_cast<RESULT>(CheckedHeap("shmem_" #NAME).__VA_ARGS__); \
  }
#define WEFT_ON_CONTEXT(RESULT, NAME, PARAMETERS, ...)                                        \
  RESULT pshmem_ctx_##NAME(shmem_ctx_t ctx, WEFT_SHMEM_UNPACK PARAMETERS) {                   \
    [[maybe_unused]] constexpr Callers kCallers = Callers::Thread;                            \
    const Context& given = contextOf("shmem_ctx_" #NAME, ctx);                                \
    const weft::HeapContext context = given.context;                                          \
    constexpr std::identity rank;                                                             \
    if (given.numbering != nullptr) pe = translate("shmem_ctx_" #NAME, *given.numbering, pe); \
    return static_cast<RESULT>(CheckedHeap("shmem_ctx_" #NAME).__VA_ARGS__);                  \
  }
#define WEFT_COLLECTIVE(...) Collective([&](Group& group, [[maybe_unused]] const char* function) { group.__VA_ARGS__; })
#define WEFT_ON_TEAM(RESULT, NAME, PARAMETERS, ...) \
  RESULT pshmem_##NAME PARAMETERS { return onTeam("shmem_" #NAME, team, WEFT_COLLECTIVE(__VA_ARGS__)); }
#define WEFT_ON_ACTIVE_SET(RESULT, NAME, PARAMETERS, ...)                                       \
  RESULT pshmem_##NAME PARAMETERS {                                                             \
    onActiveSet("shmem_" #NAME, PE_start, logPE_stride, PE_size, WEFT_COLLECTIVE(__VA_ARGS__)); \
  }

WEFT_SHMEM_WITH_CONTEXTS(WEFT_ON_HEAP)
WEFT_SHMEM_WITH_CONTEXTS(WEFT_ON_CONTEXT)
WEFT_SHMEM_WITHOUT_CONTEXTS(WEFT_ON_HEAP)
WEFT_SHMEM_ON_TEAMS(WEFT_ON_TEAM)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"  // pSync and pWrk
WEFT_SHMEM_ON_ACTIVE_SETS(WEFT_ON_ACTIVE_SET)        // NOLINT(misc-unused-parameters)
#pragma GCC diagnostic pop

void pshmem_init() { World::start("shmem_init"); }

int pshmem_init_thread(int /*requested*/, int* provided) {
  World::start("shmem_init_thread");
  if (provided != nullptr) pshmem_query_thread(provided);
  return 0;
}

void pshmem_query_thread(int* provided) { *provided = SHMEM_THREAD_MULTIPLE; }

void pshmem_query_initialized(int* initialized) {
  if (initialized == nullptr) die("shmem_query_initialized", "initialized is a null pointer");
  *initialized = static_cast<int>(World::isRunning());
}

void pshmem_finalize() { World::finish("shmem_finalize"); }

void pshmem_global_exit(int status) { World::get("shmem_global_exit").exitAll(status); }

int pshmem_pe_accessible(int pe) { return static_cast<int>(pe >= 0 && pe < CheckedHeap("shmem_pe_accessible").size()); }

int pshmem_addr_accessible(const void* addr, int pe) {
  const CheckedHeap heap("shmem_addr_accessible");
  return static_cast<int>(pshmem_pe_accessible(pe) != 0 &&
                          heap.pointerTo(const_cast<void*>(addr), heap.rank()) != nullptr);
}

void pshmem_info_get_version(int* major, int* minor) { *major = SHMEM_MAJOR_VERSION, *minor = SHMEM_MINOR_VERSION; }

void pshmem_info_get_name(char* name) { std::memcpy(name, SHMEM_VENDOR_STRING, sizeof SHMEM_VENDOR_STRING); }

void pshmem_pcontrol(int /*level*/, ...) {}  // It is for profilers to define.

void* pshmem_malloc(size_t size) { return allocate("shmem_malloc", size); }

void* pshmem_malloc_with_hints(size_t size, long /*hints*/) { return allocate("shmem_malloc_with_hints", size); }

void* pshmem_calloc(size_t count, size_t size) {
  return allocate("shmem_calloc", size == 0 || count <= SIZE_MAX / size ? count * size : SIZE_MAX);
}

void* pshmem_align(size_t alignment, size_t size) { return allocate("shmem_align", size, alignment); }

void pshmem_free(void* ptr) {
  SymmetricHeap& heap = World::get("shmem_free").job().heap();
  if (ptr == nullptr) return;
  CheckedHeap("shmem_free").quiet();
  orDie("shmem_free", [&] { heap.deallocate(ptr); });
}

void* pshmem_realloc(void* ptr, size_t size) {
  constexpr const char* kFunction = "shmem_realloc";
  if (ptr == nullptr) return allocate(kFunction, size);
  if (size == 0) {
    pshmem_free(ptr);
    return nullptr;
  }
  Job& job = World::get(kFunction).job();
  CheckedHeap(kFunction).quiet();
  return job.attempt<void*>(kFunction, nullptr, [&] { return job.heap().reallocate(static_cast<char*>(ptr), size); });
}

int pshmem_team_my_pe(shmem_team_t team) {
  const Group* group = World::get("shmem_team_my_pe").find(team);
  return group != nullptr ? group->rank() : -1;
}

int pshmem_team_n_pes(shmem_team_t team) {
  const Group* group = World::get("shmem_team_n_pes").find(team);
  return group != nullptr ? group->size() : -1;
}

int pshmem_team_get_config(shmem_team_t team, long config_mask, shmem_team_config_t* config) {
  const Group* group = World::get("shmem_team_get_config").find(team);
  if (group != nullptr && (config_mask & SHMEM_TEAM_NUM_CONTEXTS) != 0) config->num_contexts = group->contexts;
  return static_cast<int>(group == nullptr);
}

int pshmem_team_translate_pe(shmem_team_t src_team, int src_pe, shmem_team_t dest_team) {
  World& world = World::get("shmem_team_translate_pe");
  const Group* from = world.find(src_team);
  const Group* to = world.find(dest_team);
  return from != nullptr && to != nullptr ? to->rankOf(from->peOf(src_pe)) : -1;
}

void* pshmem_team_ptr(shmem_team_t team, const void* dest, int pe) {
  const Group* group = World::get("shmem_team_ptr").find(team);
  return group != nullptr ? CheckedHeap("shmem_team_ptr").pointerTo(const_cast<void*>(dest), group->peOf(pe)) : nullptr;
}

int pshmem_team_split_strided(shmem_team_t parent_team, int start, int stride, int size,
                              const shmem_team_config_t* config, long config_mask, shmem_team_t* new_team) {
  return split("shmem_team_split_strided", parent_team, new_team, config, config_mask, [&](const Group& parent) {
    const int64_t last = start + (int64_t{size} - 1) * stride;
    if (size < 1 || (stride == 0 && size > 1) || parent.peOf(start) < 0 || last < 0 || last >= parent.size()) {
      refuse(std::to_string(size) + " PEs from " + std::to_string(start) + " with the stride " +
             std::to_string(stride) + " are out of range for a team of " + std::to_string(parent.size()));
    }
    const int step = size > 1 ? stride : 1;
    const int index = (parent.rank() - start) / step;
    return std::pair(start + index * step == parent.rank() && index >= 0 && index < size ? 0 : -1, index);
  });
}

int pshmem_team_split_2d(shmem_team_t parent_team, int xrange, const shmem_team_config_t* xaxis_config, long xaxis_mask,
                         shmem_team_t* xaxis_team, const shmem_team_config_t* yaxis_config, long yaxis_mask,
                         shmem_team_t* yaxis_team) {
  constexpr const char* kFunction = "shmem_team_split_2d";
  *yaxis_team = SHMEM_TEAM_INVALID;
  const auto row = [&](const Group& parent) {
    if (xrange < 1) refuse("xrange must be 1 or more, not " + std::to_string(xrange));
    return std::pair(parent.rank() / xrange, 0);
  };
  const auto column = [&](const Group& parent) { return std::pair(parent.rank() % xrange, 0); };
  if (split(kFunction, parent_team, xaxis_team, xaxis_config, xaxis_mask, row) != 0) return 1;
  return split(kFunction, parent_team, yaxis_team, yaxis_config, yaxis_mask, column);
}

void pshmem_team_destroy(shmem_team_t team) {
  World& world = World::get("shmem_team_destroy");
  if (team != SHMEM_TEAM_INVALID) orDie("shmem_team_destroy", [&] { world.remove(team); });
}

int pshmem_ctx_create(long options, shmem_ctx_t* ctx) { return pshmem_team_create_ctx(SHMEM_TEAM_WORLD, options, ctx); }

int pshmem_team_create_ctx(shmem_team_t team, long /*options*/, shmem_ctx_t* ctx) {
  *ctx = World::get("shmem_team_create_ctx").addContext(team);
  return static_cast<int>(*ctx == SHMEM_CTX_INVALID);
}

void pshmem_ctx_destroy(shmem_ctx_t ctx) {
  World& world = World::get("shmem_ctx_destroy");
  if (ctx != SHMEM_CTX_INVALID) orDie("shmem_ctx_destroy", [&] { world.remove(ctx); });
}

int pshmem_ctx_get_team(shmem_ctx_t ctx, shmem_team_t* team) {
  *team = ctx == SHMEM_CTX_INVALID   ? SHMEM_TEAM_INVALID
          : ctx == SHMEM_CTX_DEFAULT ? SHMEM_TEAM_WORLD
                                     : contextOf("shmem_ctx_get_team", ctx).team;
  return static_cast<int>(ctx == SHMEM_CTX_INVALID);
}

void pshmem_ctx_fence(shmem_ctx_t ctx) {
  if (ctx != SHMEM_CTX_INVALID) CheckedHeap("shmem_ctx_fence").fence(contextOf("", ctx).context);
}

void pshmem_ctx_quiet(shmem_ctx_t ctx) {
  if (ctx != SHMEM_CTX_INVALID) CheckedHeap("shmem_ctx_quiet").quiet(contextOf("", ctx).context);
}

void pshmem_pe_quiet(const int* target_pes, size_t npes) {
  quietTo("shmem_pe_quiet", kDefaultContext, target_pes, npes);
}

void pshmem_ctx_pe_quiet(shmem_ctx_t ctx, const int* target_pes, size_t npes) {
  if (ctx != SHMEM_CTX_INVALID) quietTo("shmem_ctx_pe_quiet", contextOf("", ctx), target_pes, npes);
}

// A session is a hint that requests may be held back. Weft sends each at once, so these only check that the job runs.

void pshmem_ctx_session_start(shmem_ctx_t /*ctx*/, long /*options*/, const shmem_ctx_session_config_t* /*config*/,
                              long /*config_mask*/) {
  World::get("shmem_ctx_session_start");
}

void pshmem_ctx_session_stop(shmem_ctx_t /*ctx*/) { World::get("shmem_ctx_session_stop"); }

#define WEFT_ALIAS(RESULT, NAME, ...) [[gnu::weak, gnu::alias("pshmem_" #NAME)]] decltype(pshmem_##NAME) shmem_##NAME;
#define WEFT_ALIAS_WITH_CONTEXT(RESULT, NAME, ...) WEFT_ALIAS(RESULT, ctx_##NAME, )
WEFT_SHMEM_FUNCTIONS(WEFT_ALIAS, WEFT_ALIAS_WITH_CONTEXT)

void start_pes(int /*npes*/) {
  if (!World::isRunning()) shmem_init();  // It does not nest.
}
int _my_pe() { return shmem_my_pe(); }
int _num_pes() { return shmem_n_pes(); }
void* shmalloc(size_t size) { return shmem_malloc(size); }
void* shmemalign(size_t alignment, size_t size) { return shmem_align(alignment, size); }
void* shrealloc(void* ptr, size_t size) { return shmem_realloc(ptr, size); }
void shfree(void* ptr) { shmem_free(ptr); }

}  // extern "C"

// NOLINTEND(readability-identifier-naming, bugprone-macro-parentheses, clang-diagnostic-reserved-*)
