// Devices, the links between them, and contexts.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <sstream>

#include "gpu_model/driver/machine.hpp"

namespace gpu_model {

namespace {

thread_local std::vector<Context*> contextStack;

std::vector<std::string> listIn(const char* variable) {
  const char* value = std::getenv(variable);
  std::istringstream text(value != nullptr ? value : "");
  std::vector<std::string> items;
  for (std::string item; std::getline(text, item, ',');) items.push_back(item);
  return items;
}

void readSettings(Machine& machine) {
  machine.links = listIn("GPU_MODEL_LINKS");
  for (const std::string& version : listIn("GPU_MODEL_DRIVER")) machine.version = std::stoi(version);
  machine.isIsolated = std::getenv("GPU_MODEL_ISOLATED") != nullptr;
  for (const std::string& visible : listIn("CUDA_VISIBLE_DEVICES")) machine.contexts.push_back({std::stoi(visible)});
  if (std::getenv("CUDA_VISIBLE_DEVICES") != nullptr) return;
  for (int gpu = 0; gpu < std::ssize(machine.links); ++gpu) machine.contexts.push_back({gpu});
}

Context& contextIn(CUcontext handle) {
  std::deque<Context>& all = Machine::get().contexts;
  const auto found = std::ranges::find_if(all, [&](Context& each) { return static_cast<void*>(&each) == handle; });
  require(found != all.end(), CUDA_ERROR_INVALID_CONTEXT);
  return *found;
}

Link linkBetween(CUdevice from, CUdevice to) {
  Machine& machine = Machine::get();
  return machine.link(machine.contextOf(from).gpu, machine.contextOf(to).gpu);
}

int attributeOf(CUdevice_attribute attribute) {
  constexpr int kFirstWithMps = 12030;
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return 1;
    case CU_DEVICE_ATTRIBUTE_MPS_ENABLED:
      require(Machine::get().version >= kFirstWithMps);
      return 0;
    default:
      require(attribute <= CU_DEVICE_ATTRIBUTE_UNIFIED_FUNCTION_POINTERS);
      return 0;
  }
}

}  // namespace

Machine& Machine::get() {
  static Machine& machine = *new Machine;
  return machine;
}

Context& Machine::contextOf(CUdevice device) {
  require(device >= 0 && device < std::ssize(contexts), CUDA_ERROR_INVALID_DEVICE);
  return contexts[device];
}

CUdevice Machine::deviceOf(int gpu) const {
  const auto found = std::ranges::find(contexts, gpu, &Context::gpu);
  return found != contexts.end() ? static_cast<CUdevice>(found - contexts.begin()) : CU_DEVICE_INVALID;
}

Context& currentContext() {
  require(!contextStack.empty(), CUDA_ERROR_INVALID_CONTEXT);
  require(contextStack.back()->error == CUDA_SUCCESS, contextStack.back()->error);
  return *contextStack.back();
}

}  // namespace gpu_model

using namespace gpu_model;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuInit(unsigned /*flags*/) {
  Machine& machine = Machine::get();
  const Lock lock(machine.mutex);
  if (!machine.isStarted) readSettings(machine);
  machine.isStarted = !machine.contexts.empty();
  return machine.isStarted ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetErrorString(CUresult result, const char** text) {
  *text = result == CUDA_ERROR_ILLEGAL_ADDRESS ? "the model's GPU was never granted that access" : "the model refuses";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  return call([&] { *count = static_cast<int>(Machine::get().contexts.size()); });
}

CUresult cuDeviceGetName(char* name, int room, CUdevice device) {
  return call([&] {
    Machine::get().contextOf(device);
    std::snprintf(name, room, "Model GPU");
  });
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  return call([&] { std::ranges::fill(uuid->bytes, static_cast<char>(Machine::get().contextOf(device).gpu + 1)); });
}

// No host has this domain.
CUresult cuDeviceGetPCIBusId(char* address, int room, CUdevice device) {
  return call([&] { std::snprintf(address, room, "FFFE:%02X:00.0", Machine::get().contextOf(device).gpu); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call([&] {
    Machine::get().contextOf(device);
    *value = attributeOf(attribute);
  });
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  return call([&] { *can = linkBetween(device, peer) != Link::None && device != peer ? 1 : 0; });
}

CUresult cuDeviceGetP2PAttribute(int* value, CUdevice_P2PAttribute attribute, CUdevice from, CUdevice to) {
  return call([&] {
    require(from != to, CUDA_ERROR_INVALID_DEVICE);
    require(attribute == CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED);
    *value = linkBetween(from, to) == Link::NvLink ? 1 : 0;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return call([&] { *context = reinterpret_cast<CUcontext>(&Machine::get().contextOf(device)); });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return call([&] { *context = contextStack.empty() ? nullptr : reinterpret_cast<CUcontext>(contextStack.back()); });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return call([&] { *device = Machine::get().deviceOf(currentContext().gpu); });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return call([&] { contextStack.push_back(&contextIn(context)); });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return call([&] {
    require(!contextStack.empty(), CUDA_ERROR_INVALID_CONTEXT);
    *context = reinterpret_cast<CUcontext>(contextStack.back());
    contextStack.pop_back();
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return call([&] {
    Context& chosen = contextIn(context);
    if (!contextStack.empty()) contextStack.pop_back();
    contextStack.push_back(&chosen);
  });
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  return call([&] {
    Context& own = currentContext();
    const int gpu = contextIn(peer).gpu;
    require(flags == 0);
    require(gpu != own.gpu, CUDA_ERROR_INVALID_CONTEXT);
    require(Machine::get().hasPeerAccess(own.gpu, gpu), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    require(own.peers.insert(gpu).second, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
