#include "support/gpu.hpp"

#include <weft/cuda/runtime.hpp>

#if !WEFT_FOR_AMD
#include "platform/cuda/driver.hpp"
#endif

namespace weft::test::gpu {

namespace {

void check(cudaError_t result) {
  if (result != cudaSuccess) throw CudaError(cudaGetErrorString(result), result);
}

constexpr size_t kPiece = 2 << 20;

#if WEFT_FOR_AMD

std::shared_ptr<char> allocateMappings(size_t bytes) {
  const size_t total = (bytes + kPiece - 1) / kPiece * kPiece;
  hipMemAllocationProp wanted{};
  wanted.type = hipMemAllocationTypePinned;
  wanted.location = {hipMemLocationTypeDevice, current()};
  const hipMemAccessDesc access{wanted.location, hipMemAccessFlagsProtReadWrite};

  void* base = nullptr;
  check(hipMemAddressReserve(&base, total, 0, nullptr, 0));
  for (size_t at = 0; at < total; at += kPiece) {
    hipMemGenericAllocationHandle_t handle = nullptr;
    check(hipMemCreate(&handle, kPiece, &wanted, 0));
    check(hipMemMap(static_cast<char*>(base) + at, kPiece, 0, handle, 0));
    check(hipMemRelease(handle));
  }
  check(hipMemSetAccess(base, total, &access, 1));
  return {static_cast<char*>(base), [total](char* start) {
            for (size_t at = 0; at < total; at += kPiece) static_cast<void>(hipMemUnmap(start + at, kPiece));
            static_cast<void>(hipMemAddressFree(start, total));
          }};
}

#else

using detail::cuda::driver;

void check(CUresult result) { detail::cuda::check(result, "make mappings for a test"); }

std::shared_ptr<char> allocateMappings(size_t bytes) {
  const size_t total = (bytes + kPiece - 1) / kPiece * kPiece;
  CUmemAllocationProp wanted{};
  wanted.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  wanted.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  wanted.location = {CU_MEM_LOCATION_TYPE_DEVICE, current()};
  const CUmemAccessDesc access{wanted.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};

  CUdeviceptr base = 0;
  check(driver().cuMemAddressReserve(&base, total, 0, 0, 0));
  for (size_t at = 0; at < total; at += kPiece) {
    CUmemGenericAllocationHandle handle = 0;
    check(driver().cuMemCreate(&handle, kPiece, &wanted, 0));
    check(driver().cuMemMap(base + at, kPiece, 0, handle, 0));
    check(driver().cuMemRelease(handle));
  }
  check(driver().cuMemSetAccess(base, total, &access, 1));
  return {detail::cuda::hostPointer(base), [base, total](char*) {
            for (size_t at = 0; at < total; at += kPiece) driver().cuMemUnmap(base + at, kPiece);
            driver().cuMemAddressFree(base, total);
          }};
}

#endif

}  // namespace

int count() {
  int devices = 0;
  return cudaGetDeviceCount(&devices) == cudaSuccess ? devices : 0;
}

int current() {
  int device = 0;
  check(cudaGetDevice(&device));
  return device;
}

std::shared_ptr<detail::StreamObject> openStream(int device) {
  cudaStream_t stream = nullptr;
  check(cudaSetDevice(device));
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return {stream, cudaStreamDestroy};
}

Stream perThreadStream() { return cudaStreamPerThread; }

void synchronize(Stream stream) {
  check(cudaGetLastError());
  check(cudaStreamSynchronize(stream));
}

void order(Stream stream, Stream earlier) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  check(cudaEventRecord(event, earlier));
  check(cudaStreamWaitEvent(stream, event, 0));
  check(cudaEventDestroy(event));
}

void copy(void* dst, const void* src, size_t bytes, Stream stream) {
  // A pageable copy behind a waiting kernel would hold the driver's lock against the other ranks of this process.
  synchronize(stream);
  check(cudaMemcpyAsync(dst, src, bytes, cudaMemcpyDefault, stream));
  synchronize(stream);
}

void reset() { check(cudaDeviceReset()); }

size_t freeBytes() {
  size_t available = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&available, &total));
  return available;
}

std::shared_ptr<char> allocate(Allocator allocator, size_t bytes) {
  void* memory = nullptr;
  switch (allocator) {
    case Allocator::Mappings:
      return allocateMappings(bytes);
    case Allocator::Pinned:
      check(cudaMallocHost(&memory, bytes));
      return {static_cast<char*>(memory), cudaFreeHost};
    case Allocator::Managed:
      check(cudaMallocManaged(&memory, bytes));
      break;
    case Allocator::Pool:
      check(cudaMallocAsync(&memory, bytes, cudaStreamPerThread));
      synchronize(cudaStreamPerThread);
      break;
    case Allocator::Malloc:
      check(cudaMalloc(&memory, bytes));
      break;
  }
  return {static_cast<char*>(memory), cudaFree};
}

std::shared_ptr<char> allocateIn(Stream stream, size_t bytes) {
  void* memory = nullptr;
  check(cudaMallocAsync(&memory, bytes, stream));
  return {static_cast<char*>(memory), [stream](char* start) { static_cast<void>(cudaFreeAsync(start, stream)); }};
}

std::function<void()> capture(Stream stream, const std::function<void()>& work, bool global) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  check(cudaStreamBeginCapture(stream, global ? cudaStreamCaptureModeGlobal : cudaStreamCaptureModeThreadLocal));
  work();
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  check(cudaGraphDestroy(graph));
#if !WEFT_FOR_AMD
  // Else the first replay does it, behind a kernel that may wait for another rank of this process.
  check(cudaGraphUpload(executable, stream));
#endif
  return [owner = std::shared_ptr<std::remove_pointer_t<cudaGraphExec_t>>(executable, cudaGraphExecDestroy), stream] {
    check(cudaGraphLaunch(owner.get(), stream));
  };
}

}  // namespace weft::test::gpu
