#include "cli/channels/nics.hpp"

#include <cstdlib>
#include <weft/nic_context.hpp>
#include <weft/utils.hpp>

#include "cli/channels/worker.hpp"

namespace weft::cli {

namespace {

constexpr const char* kConnectionSetting = "WEFT_IB_CONNECTION";

}  // namespace

void Nics::prepare() {
  // Adding a variable may move the environment while other threads read it. Changing one later does not.
  setenv(kConnectionSetting, kIbModes.front().connection, 1);
  getIBTransportNearest(DeviceType::CPU);
}

std::optional<std::string> Nics::replacement() {
  const char* library = std::getenv("WEFT_IBV_SO");
  if (library == nullptr || *library == '\0') return std::nullopt;
  return library;
}

Nics::Nics(Ranks& ranks, Device device)
    : ranks_(ranks),
      peer_(1 - ranks.rank()),
      device_(device),
      transport_(getIBTransportNearest(device)),
      names_(ranks.gather(getIBDeviceName(transport_))) {}

EndpointConfig Nics::select(const IbMode& mode) const {
  setenv(kConnectionSetting, mode.connection, 1);
  EndpointConfig config(transport_, device_);
  config.ib.mode = mode.mode;
  return config;
}

std::optional<std::string> Nics::refusalOf(const EndpointConfig& config) const {
  const Worker worker(device_);  // Makes the device current.
  const Buffer buffer(device_, 4096);
  Communicator communicator(ranks_.makeBootstrap());
  Endpoint endpoint;
  Connection connection;
  // In steps, so that no rank waits for one that has given up.
  if (auto refusal = refusalIn([&] { endpoint = communicator.context()->createEndpoint(config); })) return refusal;
  if (auto refusal = refusalIn([&] { connection = communicator.connect(endpoint, peer_).get(); })) return refusal;
  if (config.ib.mode != EndpointConfig::Ib::Mode::Device) return std::nullopt;

  const RegisteredMemory memory = communicator.registerMemory(buffer.data(), buffer.size(), transport_);
  return refusalIn([&] { NicContextPool({connection}, 1).localMemory(memory); });
}

std::optional<std::string> Nics::refusalIn(const std::function<void()>& step) const {
  std::string refusal;
  std::exception_ptr failure;
  try {
    step();
  } catch (const IbError& error) {
    refusal = error.what();
  } catch (const Error& error) {
    if (error.getErrorCode() == ErrorCode::InvalidUsage) refusal = error.what();
    failure = std::current_exception();
  }
  for (const std::string& each : ranks_.gather(refusal)) {
    if (!each.empty()) return each;
  }
  // No refusal explains it, so it is a fault and not a limit of the NIC.
  if (failure) std::rethrow_exception(failure);
  return std::nullopt;
}

}  // namespace weft::cli
