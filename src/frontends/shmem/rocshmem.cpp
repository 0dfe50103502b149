#include <pthread.h>

#include <map>
#include <rocshmem/host.hpp>

#include "frontends/shmem/job.hpp"

namespace weft::detail::rocshmem {

namespace {

using weft::shmem::die;
using weft::shmem::Job;

Job* runningJob = nullptr;

struct Modules {
  std::mutex mutex;
  /// With whether it has the running job's handle.
  std::map<const Module*, std::pair<Module::Upload, bool>> all;
};

/// Never destroyed, since modules end in any order.
Modules& modules() {
  static auto& known = *new Modules;
  return known;
}

/// Not when a module is made: its kernels may not be registered yet.
void updateModules(const char* function, bool isRunning) {
  const std::scoped_lock lock(modules().mutex);
  for (auto& [module, entry] : modules().all) {
    auto& [upload, hasHandle] = entry;
    if (runningJob->team().device().type != DeviceType::GPU || std::exchange(hasHandle, isRunning) == isRunning)
      continue;
    if (const char* problem = upload(isRunning ? runningJob->handle() : SymmetricHeapDeviceHandle()))
      die(function, problem);
  }
}

Job& jobFor(const char* function) {
  if (runningJob == nullptr)
    die(function, "it is called before rocshmem_init, after rocshmem_finalize, or in a forked child");
  return *runningJob;
}

void start() {
  HeapOptions options;
  options.contexts = static_cast<int>(
      std::min<size_t>(weft::shmem::sizeIn("ROCSHMEM_MAX_NUM_CONTEXTS").value_or(options.contexts), 4096));
  runningJob =
      new Job(DeviceType::GPU, weft::shmem::sizeIn("ROCSHMEM_HEAP_SIZE").value_or(Job::kDefaultHeapBytes), options, {});
  // A program may take a failed kernel's results, and exit before the job's thread has looked.
  [[maybe_unused]] static const int kRegistered = std::atexit([] {
    if (runningJob != nullptr) runningJob->check("exit");
  });
  [[maybe_unused]] static const int kForgetsInChild = pthread_atfork(nullptr, nullptr, [] { runningJob = nullptr; });
}

}  // namespace

const SymmetricHeapDeviceHandle& heapOnHost(const char* function) {
  jobFor(function).check(function);
  return runningJob->handle();
}

const SymmetricHeapDeviceHandle& heapOfCpu(const char* function) {
  if (jobFor(function).team().device().type != DeviceType::CPU)
    die(function, "the heap is on a GPU, so only kernels can call it");
  return runningJob->handle();
}

void barrierOnHost(const char* function) {
  Job& job = jobFor(function);
  updateModules(function, true);
  if (job.team().device().type == DeviceType::CPU) job.handle().quiet();
  weft::shmem::orDie(function, [&] { job.heap().barrier(); });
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

void rocshmem_init() {
  if (runningJob == nullptr) weft::shmem::orDie(__func__, start);
  updateModules(__func__, true);
}

void rocshmem_finalize() {
  if (runningJob == nullptr) return;
  runningJob->finish(__func__);
  updateModules(__func__, false);
  delete std::exchange(runningJob, nullptr);
}

void* rocshmem_malloc(size_t size) {
  Job& job = jobFor(__func__);
  updateModules(__func__, true);
  return job.attempt<void*>(__func__, nullptr, [&] { return job.heap().allocate(size); });
}

void rocshmem_free(void* ptr) {
  Job& job = jobFor(__func__);
  if (ptr != nullptr) weft::shmem::orDie(__func__, [&] { job.heap().deallocate(ptr); });
}

void rocshmem_global_exit(int status) { jobFor(__func__).exitAll(status); }

}  // namespace rocshmem
