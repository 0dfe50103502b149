#include "platform/stream_mark.hpp"

#include "platform/gpu.hpp"

namespace weft::detail {

std::function<bool()> markStream(GpuStream stream, int device) {
  if (requireGpu().inspect(stream, device).capturing) return {};
  const std::shared_ptr<GpuEvent> event = requireGpu().createEvent(device);
  event->record(stream);
  return [event] { return event->isDone(); };
}

}  // namespace weft::detail
