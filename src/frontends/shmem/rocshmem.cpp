#include <pthread.h>

#include <atomic>
#include <cinttypes>
#include <set>
#include <sstream>

#include "bootstrap/unique_id.hpp"
#include "frontends/shmem/job.hpp"
#include "frontends/shmem/rocshmem_execute.hpp"
#include "frontends/shmem/rocshmem_gpu_calls.hpp"
#include "frontends/shmem/rocshmem_start.hpp"
#include "frontends/shmem/rocshmem_teams.hpp"

namespace weft::detail::rocshmem {

namespace {

using weft::shmem::complain;
using weft::shmem::die;
using weft::shmem::Job;
using weft::shmem::orDie;
using weft::shmem::refuse;
using weft::shmem::sizeIn;

int countIn(const char* variable, int usual, int most) {
  const char* given = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): only at the start
  std::istringstream text(given != nullptr ? given : "");
  if ((text >> std::ws).eof()) return usual;
  int count = 0;
  if (!(text >> count) || count < 1 || !(text.eof() || (text >> std::ws).eof())) {
    refuse(std::string(variable) + " is \"" + text.str() + "\", but must be a whole number above 0");
  }
  return std::min(count, most);
}

HeapOptions heapOptions() {
  HeapOptions options;
  options.contexts = countIn("ROCSHMEM_MAX_NUM_CONTEXTS", options.contexts, 4096);
  options.teams = countIn("ROCSHMEM_MAX_NUM_TEAMS", options.teams, 4095) + 1;  // The shared team does not count.
  return options;
}

/// What a PE has between rocshmem_init and rocshmem_finalize.
struct Pe {
  /// Collective.
  explicit Pe(const Team& team)
      : job(team, sizeIn("ROCSHMEM_HEAP_SIZE").value_or(Job::kDefaultHeapBytes), heapOptions(), {}),
        isOnGpu(team.device().type == DeviceType::GPU),
        view{job.handle(), 0},
        teams(job.heap(), lowestMapped()) {
    view.sharedTeam = teams.sharedId();
    if (isOnGpu) prepareGpuCalls(team, view);
  }

  uint64_t call(const HostCall& asked) { return isOnGpu ? callOnGpu(job.team(), view, asked) : execute(view, asked); }

  /// It also makes the first launch of the library's kernel, which would later wait for the program's kernels.
  int lowestMapped() {
    HostCall asked{
        .kind = HostCall::Kind::Pointer, .team = ::rocshmem::ROCSHMEM_TEAM_WORLD, .symmetric = view.heap.base_};
    while (call(asked) == 0 && asked.pe < view.heap.rank()) ++asked.pe;
    return asked.pe;
  }

  Job job;
  const bool isOnGpu;
  JobView view;
  Teams teams;
  std::atomic<uint32_t> contextsMade{0};
  /// The host's calls, by their kind.
  std::array<std::atomic<uint64_t>, static_cast<size_t>(HostCall::Kind::Pointer) + 1> calls{};
  std::mutex buffersMutex;
  std::set<void*> buffers;
};

Pe* runningPe = nullptr;

struct Modules {
  std::mutex mutex;
  /// With whether it has the running job's view.
  std::map<const Module*, std::pair<Module::Upload, bool>> all;
};

/// Never destroyed, since modules end in any order.
Modules& modules() {
  static auto& known = *new Modules;
  return known;
}

/// Not when a module is made: its kernels may not be registered yet.
void updateModules(const char* function, bool isRunning) {
  if (!runningPe->isOnGpu) return;
  const std::scoped_lock lock(modules().mutex);
  for (auto& [module, entry] : modules().all) {
    if (std::exchange(entry.second, isRunning) == isRunning) continue;
    const auto upload = [&, send = entry.first] {
      if (const char* problem = send(isRunning ? runningPe->view : JobView())) die(function, problem);
    };
    orDie(function, [&] { withGpuOf(runningPe->job.team(), upload); });
  }
}

Pe& peFor(const char* function) {
  if (runningPe == nullptr)
    die(function, "it is called before rocshmem_init, after rocshmem_finalize, or in a forked child");
  return *runningPe;
}

template <class Meet>
void startOnce(const char* function, Meet meet) {
  if (runningPe == nullptr) runningPe = new Pe(meet());
  // A program may take a failed kernel's results, and exit before the job's thread has looked.
  [[maybe_unused]] static const int kRegistered = std::atexit([] {
    if (runningPe != nullptr) runningPe->job.check("exit");
  });
  [[maybe_unused]] static const int kForgetsInChild = pthread_atfork(nullptr, nullptr, [] { runningPe = nullptr; });
  updateModules(function, true);
}

/// For a function that returns a status. A fault still ends the job.
template <class Work>
int statusOf(const char* function, Work work) noexcept {
  try {
    work();
    return ::rocshmem::ROCSHMEM_SUCCESS;
  } catch (const std::exception& error) {
    if (runningPe != nullptr) runningPe->job.check(function);
    complain(function, error.what());
    return ::rocshmem::ROCSHMEM_ERROR;
  }
}

/// Counts a call of the host, and makes it by `work(pe)`.
template <class Work>
uint64_t makeCall(const char* function, const HostCall& call, Work work) noexcept {
  Pe& pe = peFor(function);
  pe.calls[static_cast<size_t>(call.kind)].fetch_add(1, std::memory_order_relaxed);
  try {
    const uint64_t result = work(pe);
    pe.job.check(function);
    return result;
  } catch (const std::exception& error) {
    pe.job.check(function);
    die(function, error.what());
  }
}

/// The device could not name the function, nor survive a null source. A source that is not needed is left out.
HostCall checked(const Pe& pe, HostCall call) {
  using Kind = HostCall::Kind;
  const bool isCollective = call.kind >= Kind::Broadcast && call.kind <= Kind::Reduce;
  if (!isCollective && (addressOf(call.team) == kWorldTeam || call.kind == Kind::Pointer)) return call;
  const HeapTeam team = pe.teams.get(call.team);
  if (call.kind == Kind::Broadcast && team.rank() != call.pe) {
    call.local = nullptr;
  } else if (isCollective && call.local == nullptr && call.count > 0) {
    refuse("the source is null");
  }
  return call;
}

void* allocateIn(const char* function, size_t bytes, size_t alignment) {
  Job& job = peFor(function).job;
  updateModules(function, true);
  return job.attempt<void*>(function, nullptr, [&] { return job.heap().allocate(bytes, alignment); });
}

void storeIfGiven(int* place, int value) {
  if (place != nullptr) *place = value;
}

}  // namespace

void start(const char* function, const MpiFunctions* mpi, const void* comm) {
  orDie(function, [&] { startOnce(function, [&] { return meet(mpi, comm); }); });
}

int startWith(const MpiFunctions* mpi, unsigned flags, const ::rocshmem::rocshmem_init_attr_t* attr) {
  const char* function = "rocshmem_init_attr";
  return statusOf(function, [&] {
    if (attr == nullptr) refuse("the attributes are null");
    if (flags == ::rocshmem::ROCSHMEM_INIT_WITH_UNIQUEID) {
      return startOnce(function, [&] { return meet(attr->uid, {attr->rank, attr->nranks}); });
    }
    if (flags != ::rocshmem::ROCSHMEM_INIT_WITH_MPI_COMM) {
      refuse("the flags are ROCSHMEM_INIT_WITH_MPI_COMM or ROCSHMEM_INIT_WITH_UNIQUEID, not " + std::to_string(flags));
    }
    if (attr->mpi_comm == nullptr) refuse("mpi_comm is null, but must point at a communicator");
    startOnce(function, [&] { return meet(mpi, attr->mpi_comm); });
  });
}

Place placeInWorld(const char* function, const MpiFunctions* mpi) {
  if (runningPe == nullptr) return orDie(function, [&] { return placeBeforeStart(mpi); });
  checkJob(function);
  return {runningPe->view.heap.rank(), runningPe->view.heap.size()};
}

Place placeInTeam(const char* function, rocshmem_team_t team) {
  const HeapTeam found = peFor(function).teams.find(team);
  return found ? Place{found.rank(), found.size()} : Place{-1, -1};
}

int translateOnHost(const char* function, rocshmem_team_t from, int pe, rocshmem_team_t to) {
  const HeapTeam source = peFor(function).teams.find(from);
  const HeapTeam target = peFor(function).teams.find(to);
  if (!source || !target || pe < 0 || pe >= source.size()) return -1;
  const std::vector<int>& ranks = target.heapRanks();
  const auto found = std::ranges::find(ranks, source.heapRanks()[pe]);
  return found != ranks.end() ? static_cast<int>(found - ranks.begin()) : -1;
}

void checkJob(const char* function) { peFor(function).job.check(function); }

const JobView& jobOfCpu(const char* function) {
  if (peFor(function).isOnGpu) die(function, "the heap is on a GPU, so only kernels can call it");
  return runningPe->view;
}

void barrierOnHost(const char* function) {
  makeCall(function, {HostCall::Kind::Barrier}, [&](Pe& pe) {
    updateModules(function, true);
    if (!pe.isOnGpu) pe.view.heap.quiet();
    pe.job.heap().barrier();
    return 0;
  });
}

uint64_t callOnHost(const char* function, const HostCall& call) {
  return makeCall(function, call, [&](Pe& pe) -> uint64_t {
    if (call.kind != HostCall::Kind::Sync || !pe.isOnGpu) return pe.call(checked(pe, call));
    pe.job.heap().barrier();  // A running kernel may be in the device's barrier.
    return 0;
  });
}

void callInStream(const char* function, const HostCall& call, StreamObject* stream) {
  makeCall(function, call, [&](Pe& pe) -> uint64_t {
    if (!pe.isOnGpu) return pe.call(checked(pe, call));
    callInGpuStream(pe.job.team(), pe.view, checked(pe, call), stream);
    return 0;
  });
}

void callOnActiveSet(const char* function, HostCall call, int start, int logStride, int size) {
  makeCall(function, call, [&](Pe& pe) {
    const int pes = pe.view.heap.size();
    const std::vector<int> ranks = weft::shmem::pesOfActiveSet(start, logStride, size, pes);
    const HeapTeam team = size == pes ? pe.job.heap().team() : pe.job.heap().team(ranks);
    call.team = Teams::handleOf(team);
    if (team.rank() == call.pe && call.local == nullptr && call.count > 0) refuse("the source is null");
    return pe.call(call);
  });
}

Module::Module(Upload upload) {
  const std::scoped_lock lock(modules().mutex);
  modules().all[this] = {upload, false};
}

Module::~Module() {
  const std::scoped_lock lock(modules().mutex);
  modules().all.erase(this);
}

}  // namespace weft::detail::rocshmem

namespace rocshmem {

using namespace weft::detail::rocshmem;

int rocshmem_get_uniqueid(rocshmem_uniqueid_t* uid) {
  return statusOf(__func__, [&] {
    if (uid == nullptr) refuse("the place for the id is null");
    *uid = weft::detail::createSharedId();
  });
}

int rocshmem_set_attr_uniqueid_args(int rank, int nranks, rocshmem_uniqueid_t* uid, rocshmem_init_attr_t* attr) {
  return statusOf(__func__, [&] {
    if (uid == nullptr || attr == nullptr) refuse("the id or the attributes are null");
    *attr = {.rank = rank, .nranks = nranks, .uid = *uid, .mpi_comm = nullptr};
  });
}

void rocshmem_finalize() {
  if (runningPe != nullptr) {
    if (runningPe->isOnGpu) orDie(__func__, [] { finishGpuWork(runningPe->job.team()); });
    runningPe->job.finish(__func__);
    updateModules(__func__, false);
    delete std::exchange(runningPe, nullptr);
    endOwnMpi();
  }
}

void rocshmem_global_exit(int status) { peFor(__func__).job.exitAll(status); }

void* rocshmem_malloc(size_t size) { return allocateIn(__func__, size, weft::SymmetricHeap::kDefaultAlignment); }

void* rocshmem_calloc(size_t count, size_t size) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(count, size, &bytes)) bytes = SIZE_MAX;
  return allocateIn(__func__, bytes, weft::SymmetricHeap::kDefaultAlignment);
}

void* rocshmem_align(size_t alignment, size_t size) { return allocateIn(__func__, size, alignment); }

void rocshmem_free(void* ptr) {
  Job& job = peFor(__func__).job;
  if (ptr != nullptr) orDie(__func__, [&] { job.heap().deallocate(ptr); });
}

int rocshmem_buffer_register(void* addr, size_t length) {
  Pe& pe = peFor(__func__);
  return statusOf(__func__, [&] {
    if (addr == nullptr || length == 0) refuse("the buffer is null or empty");
    const std::scoped_lock lock(pe.buffersMutex);
    pe.buffers.insert(addr);
  });
}

int rocshmem_buffer_unregister(void* addr) {
  Pe& pe = peFor(__func__);
  return statusOf(__func__, [&] {
    const std::scoped_lock lock(pe.buffersMutex);
    if (pe.buffers.erase(addr) == 0) refuse("no buffer is registered at that address");
  });
}

void rocshmem_buffer_unregister_all() {
  Pe& pe = peFor(__func__);
  const std::scoped_lock lock(pe.buffersMutex);
  pe.buffers.clear();
}

int rocshmem_team_split_strided(rocshmem_team_t parent, int start, int stride, int size,
                                const rocshmem_team_config_t* /*config*/, long /*mask*/, rocshmem_team_t* team) {
  Teams& teams = peFor(__func__).teams;
  if (team == nullptr) die(__func__, "the place for the team is null");
  *team = ROCSHMEM_TEAM_INVALID;
  // Those outside a team go on to split it, which is no mistake.
  if (parent == ROCSHMEM_TEAM_INVALID) return ROCSHMEM_ERROR;
  return statusOf(__func__, [&] { *team = teams.splitStrided(parent, start, stride, size); });
}

int rocshmem_team_split_2d(rocshmem_team_t parent, int xrange, const rocshmem_team_config_t* /*xConfig*/,
                           long /*xMask*/, rocshmem_team_t* xTeam, const rocshmem_team_config_t* /*yConfig*/,
                           long /*yMask*/, rocshmem_team_t* yTeam) {
  Teams& teams = peFor(__func__).teams;
  if (xTeam == nullptr || yTeam == nullptr) die(__func__, "the place for a team is null");
  *xTeam = *yTeam = ROCSHMEM_TEAM_INVALID;
  if (parent == ROCSHMEM_TEAM_INVALID) return ROCSHMEM_ERROR;
  return statusOf(__func__, [&] { std::tie(*xTeam, *yTeam) = teams.splitInGrid(parent, xrange); });
}

void rocshmem_team_destroy(rocshmem_team_t team) {
  Teams& teams = peFor(__func__).teams;
  orDie(__func__, [&] { teams.destroy(team); });
}

int rocshmem_ctx_create(int64_t /*options*/, rocshmem_ctx_t* ctx) {
  Pe& pe = peFor(__func__);
  return statusOf(__func__, [&] {
    if (ctx == nullptr) refuse("the place for the context is null");
    *ctx = makeContext(++pe.contextsMade, ROCSHMEM_TEAM_WORLD);
  });
}

void rocshmem_ctx_destroy(rocshmem_ctx_t ctx) {
  if (ctx != ROCSHMEM_CTX_INVALID) HostHeap(__func__, ROCSHMEM_TEAM_WORLD).quiet(contextOf(ctx));
}

void rocshmem_dump_stats() {
  using Kind = HostCall::Kind;
  const Pe& pe = peFor(__func__);
  const auto sum = [&](Kind first, Kind last) {
    uint64_t calls = 0;
    for (auto kind = static_cast<size_t>(first); kind <= static_cast<size_t>(last); ++kind) calls += pe.calls[kind];
    return calls;
  };
  std::printf("PE %d, calls of the host: %" PRIu64 " puts, %" PRIu64 " gets, %" PRIu64 " atomics, %" PRIu64
              " waits and tests, %" PRIu64 " fences and quiets, %" PRIu64 " collectives\n",
              pe.view.heap.rank(), sum(Kind::Put, Kind::Store), sum(Kind::Get, Kind::Load),
              sum(Kind::Update, Kind::AtomicLoad), sum(Kind::FindAll, Kind::WaitForSignal),
              sum(Kind::Fence, Kind::Quiet), sum(Kind::Sync, Kind::Reduce));
}

void rocshmem_reset_stats() {
  for (std::atomic<uint64_t>& calls : peFor(__func__).calls) calls = 0;
}

void rocshmem_info_get_version(int* major, int* minor) {
  storeIfGiven(major, ROCSHMEM_MAJOR_VERSION);
  storeIfGiven(minor, ROCSHMEM_MINOR_VERSION);
}

void rocshmem_info_get_name(char* name) {
  static_assert(sizeof ROCSHMEM_VENDOR_STRING <= ROCSHMEM_MAX_NAME_LEN);
  if (name != nullptr) std::memcpy(name, ROCSHMEM_VENDOR_STRING, sizeof ROCSHMEM_VENDOR_STRING);
}

void rocshmem_vendor_get_version_info(int* major, int* minor, int* patch) {
  storeIfGiven(major, ROCSHMEM_VENDOR_MAJOR_VERSION);
  storeIfGiven(minor, ROCSHMEM_VENDOR_MINOR_VERSION);
  storeIfGiven(patch, ROCSHMEM_VENDOR_PATCH_VERSION);
}

}  // namespace rocshmem
