#pragma once

#include <functional>
#include <memory>
#include <weft/fifo.hpp>

namespace weft {

namespace detail {
class ProxyThread;
}

enum class ProxyHandlerResult { Continue, Stop };

using ProxyHandler = std::function<ProxyHandlerResult(ProxyTrigger)>;

/// A thread that hands each trigger of a FIFO to the user's handler, then pops it, and rests when there are none. If
/// the handler throws or the FIFO fails, the thread ends. That is a fault of the FIFO, of each connection that the
/// handler has used, and of those of the port channels on this proxy.
class WEFT_API Proxy {
 public:
  /// `threadInit` runs first on each new thread. The thread's device is the one that is current now.
  Proxy(ProxyHandler handler, std::function<void()> threadInit, int fifoSize = DEFAULT_FIFO_SIZE);
  Proxy(ProxyHandler handler, int fifoSize = DEFAULT_FIFO_SIZE);
  ~Proxy();
  Proxy(const Proxy&) = delete;
  Proxy& operator=(const Proxy&) = delete;

  /// Does nothing while it runs. With `blocking`, returns once `threadInit` has.
  void start(bool blocking = false);
  /// Handles the triggers that have been pushed, and waits for the thread. It can be started again.
  void stop();
  std::shared_ptr<Fifo> fifo() const { return fifo_; }

 private:
  std::shared_ptr<Fifo> fifo_;
  detail::ProcessBound<detail::ProxyThread> thread_;
};

}  // namespace weft
