// Streams, events, and the work that they order: copies, stores and kernels.

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <cstring>
#include <functional>
#include <thread>

#include "gpu_model/driver/address_space.hpp"

namespace gpu_model {

namespace {

class ContextAccesses final : public Accesses {
 public:
  explicit ContextAccesses(const Context& context) : context_(context) {}

  bool touch(const void* pointer, size_t bytes) const override { return linkTo(pointer, bytes) != Link::Dropping; }
  void update(const void* word) const override {
    const Link link = linkTo(word, sizeof(uint64_t));
    require(link == Link::Self || link == Link::NvLink, CUDA_ERROR_ILLEGAL_ADDRESS);
  }

 private:
  Link linkTo(const void* pointer, size_t bytes) const {
    const Lock lock(Machine::get().mutex);
    return AddressSpace::get().linkTo(context_, pointer, bytes);
  }

  const Context& context_;
};

/// Its methods need the machine's lock. Its work runs without it, on a thread that ends when there is none.
class Stream : public std::enable_shared_from_this<Stream> {
 public:
  using Work = std::function<void(const Accesses&)>;

  explicit Stream(Context& context) : context_(context) {}

  const Context& context() const { return context_; }
  unsigned long long id() const { return id_; }
  uint64_t added() const { return done_ + queue_.size(); }
  bool hasReached(uint64_t position) const { return done_ >= position; }

  void add(Work work) {
    queue_.push_back(std::move(work));
    if (queue_.size() == 1) std::thread([self = shared_from_this()] { self->drain(); }).detach();
  }
  void await(uint64_t position, Lock& lock) {
    progress_.wait(lock, [&] { return hasReached(position); });
  }

 private:
  void drain() {
    for (Lock lock(Machine::get().mutex); !queue_.empty(); queue_.pop_front(), ++done_, progress_.notify_all()) {
      if (context_.error != CUDA_SUCCESS) continue;
      const Work work = std::move(queue_.front());
      lock.unlock();
      try {
        work(ContextAccesses(context_));
        lock.lock();
      } catch (const Refusal& refusal) {
        lock.lock();
        context_.error = refusal.result;
      }
    }
  }

  static inline unsigned long long lastId = 0;

  Context& context_;
  const unsigned long long id_ = ++lastId;
  std::deque<Work> queue_;
  uint64_t done_ = 0;
  std::condition_variable progress_;
};

/// By handle; a context's default stream is under the context's address.
std::map<const void*, std::shared_ptr<Stream>>& streams() {
  static auto& all = *new std::map<const void*, std::shared_ptr<Stream>>;
  return all;
}

/// Refuses a stream of another context.
Stream& streamOf(CUstream handle) {
  Context& context = currentContext();
  const bool isDefault = handle == nullptr || handle == CU_STREAM_LEGACY;
  if (isDefault && !streams().contains(&context)) streams()[&context] = std::make_shared<Stream>(context);
  const auto found = streams().find(isDefault ? static_cast<void*>(&context) : handle);
  require(found != streams().end() && &found->second->context() == &context, CUDA_ERROR_INVALID_HANDLE);
  return *found->second;
}

struct Event {
  const Context* context;
  std::shared_ptr<Stream> stream{};  ///< Null until it is recorded.
  uint64_t position = 0;
};

Event& eventOf(CUevent handle) { return *reinterpret_cast<Event*>(handle); }

struct Function {
  const Context* context;
  const Kernel* kernel;
};

std::atomic_ref<uint64_t> wordAt(CUdeviceptr address) {
  return std::atomic_ref(*reinterpret_cast<uint64_t*>(pointerOf(address)));
}

}  // namespace

}  // namespace gpu_model

using namespace gpu_model;

void* gpuModelLoad(const Kernel* kernel) {
  static auto& loaded = *new std::deque<Function>;
  void* function = nullptr;
  call([&] { function = &loaded.emplace_back(Function{&currentContext(), kernel}); });
  return function;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  return call([&] {
    require(flags == CU_STREAM_NON_BLOCKING, CUDA_ERROR_NOT_SUPPORTED);
    const auto stream = std::make_shared<Stream>(currentContext());
    streams()[stream.get()] = stream;
    *handle = reinterpret_cast<CUstream>(stream.get());
  });
}

CUresult cuStreamCreateWithPriority(CUstream* handle, unsigned flags, int /*priority*/) {
  return cuStreamCreate(handle, flags);
}

CUresult cuStreamDestroy(CUstream handle) {
  return call([&] { require(streams().erase(handle) == 1, CUDA_ERROR_INVALID_HANDLE); });
}

CUresult cuStreamGetId(CUstream handle, unsigned long long* id) {
  return call([&] { *id = streamOf(handle).id(); });
}

CUresult cuStreamQuery(CUstream handle) {
  return call([&] { require(streamOf(handle).hasReached(streamOf(handle).added()), CUDA_ERROR_NOT_READY); });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return call([&] {
    streamOf(handle);
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  thread_local CUstreamCaptureMode current = CU_STREAM_CAPTURE_MODE_GLOBAL;
  return call([&] { std::swap(*mode, current); });
}

CUresult cuEventCreate(CUevent* handle, unsigned /*flags*/) {
  return call([&] { *handle = reinterpret_cast<CUevent>(new Event{&currentContext()}); });
}

CUresult cuEventDestroy(CUevent handle) {
  return call([&] { delete &eventOf(handle); });
}

CUresult cuEventRecord(CUevent handle, CUstream streamHandle) {
  return call([&] {
    Stream& stream = streamOf(streamHandle);
    require(eventOf(handle).context == &stream.context(), CUDA_ERROR_INVALID_HANDLE);
    eventOf(handle) = {&stream.context(), stream.shared_from_this(), stream.added()};
  });
}

CUresult cuEventQuery(CUevent handle) {
  return call([&] {
    const Event& event = eventOf(handle);
    require(event.context->error == CUDA_SUCCESS, event.context->error);
    require(!event.stream || event.stream->hasReached(event.position), CUDA_ERROR_NOT_READY);
  });
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent eventHandle, unsigned flags) {
  return call([&] {
    require(flags == CU_EVENT_WAIT_DEFAULT);
    streamOf(handle).add([event = eventOf(eventHandle)](const Accesses&) {
      Lock lock(Machine::get().mutex);
      if (event.stream) event.stream->await(event.position, lock);
    });
  });
}

// With pageable memory, the call returns once it no longer needs that.
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream handle) {
  return call([&](Lock& lock) {
    const bool isFromPageable = AddressSpace::get().isPageable(pointerOf(from));
    const bool isToPageable = AddressSpace::get().isPageable(pointerOf(to));
    const std::string staged(pointerOf(from), isFromPageable ? bytes : 0);
    Stream& stream = streamOf(handle);
    stream.add([=](const Accesses& accesses) {
      if (!isFromPageable) accesses.touch(pointerOf(from), bytes);
      if (isToPageable || accesses.touch(pointerOf(to), bytes))
        std::memmove(pointerOf(to), isFromPageable ? staged.data() : pointerOf(from), bytes);
    });
    if (isToPageable) stream.await(stream.added(), lock);
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream handle) {
  return call([&] {
    streamOf(handle).add([=](const Accesses& accesses) {
      // Dropping whole pages takes no time and no memory.
      const bool isWhole = value == 0 && (to | bytes) % getpagesize() == 0;
      if (!accesses.touch(pointerOf(to), bytes) || (isWhole && madvise(pointerOf(to), bytes, MADV_REMOVE) == 0)) return;
      std::memset(pointerOf(to), value, bytes);
    });
  });
}

CUresult cuStreamWriteValue64(CUstream handle, CUdeviceptr address, cuuint64_t value, unsigned /*flags*/) {
  return call([&] {
    const Range* range = AddressSpace::get().find(pointerOf(address));
    require(address % sizeof value == 0 && range != nullptr && range->kind != Range::Kind::Pooled);
    streamOf(handle).add([=](const Accesses& accesses) {
      if (accesses.touch(pointerOf(address), sizeof value)) wordAt(address).store(value);
    });
  });
}

CUresult cuStreamWaitValue64(CUstream handle, CUdeviceptr address, cuuint64_t value, unsigned flags) {
  return call([&] {
    require(address % sizeof value == 0 && flags == CU_STREAM_WAIT_VALUE_GEQ);
    streamOf(handle).add([=](const Accesses& accesses) {
      accesses.touch(pointerOf(address), sizeof value);
      while (static_cast<int64_t>(wordAt(address).load() - value) < 0) std::this_thread::yield();
    });
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction handle, void** parameters, void** /*extra*/) {
  return call([&] {
    const Function& function = *reinterpret_cast<const Function*>(handle);
    const Kernel& kernel = *function.kernel;
    require(function.context == &currentContext(), CUDA_ERROR_INVALID_HANDLE);
    require(config->gridDimX == 1 || kernel.takesManyBlocks, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
    std::vector<std::vector<char>> copies;
    for (const size_t bytes : kernel.parameterBytes) {
      const auto* parameter = static_cast<const char*>(parameters[copies.size()]);
      copies.emplace_back(parameter, parameter + bytes);
    }
    streamOf(config->hStream).add([&kernel, copies = std::move(copies)](const Accesses& accesses) mutable {
      std::vector<void*> pointers;
      pointers.reserve(copies.size());
      for (std::vector<char>& copy : copies) pointers.push_back(copy.data());
      kernel.run(pointers.data(), accesses);
    });
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
