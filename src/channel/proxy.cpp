#include <weft/proxy.hpp>

#include "channel/fifo_state.hpp"
#include "channel/proxy_thread.hpp"
#include "core/connection_state.hpp"

namespace weft {

namespace detail {

namespace {

class HandlerWork final : public ProxyThread::Work {
 public:
  HandlerWork(Fifo fifo, ProxyHandler handler, std::function<void()> threadInit)
      : fifo_(std::move(fifo)), handler_(std::move(handler)), threadInit_(std::move(threadInit)) {
    if (!handler_) throwInvalid("a proxy needs a handler, and this one is empty");
  }

  void begin() override {
    left_.reset();
    domainsInUse = &used_;
    guarded("threadInit", [this] {
      if (const Device device = inside(fifo_).device; isGpu(device)) requireGpu().makeCurrent(device.id);
      if (threadInit_) threadInit_();
      return Turn::Busy;
    });
  }

  Turn takeTurn() override {
    return guarded("handler", [this] {
      ProxyTrigger trigger;
      if (left_ == 0 || !fifo_.poll(trigger)) return left_ ? Turn::Finished : Turn::Idle;
      const ProxyHandlerResult result = handler_(trigger);
      fifo_.pop();
      if (left_) --*left_;
      return result == ProxyHandlerResult::Stop ? Turn::Finished : Turn::Busy;
    });
  }

  // The two sides take turns, so twice the count gives each all of its own.
  void windDown() override { left_ = 2 * inside(fifo_).countWaiting(); }

 private:
  template <class Step>
  Turn guarded(const char* name, Step step) {
    std::string reason;
    try {
      return step();
    } catch (const std::exception& error) {
      reason = messageOf(error);
    } catch (...) {
      reason = "an unknown exception";
    }
    inside(fifo_).domain->raise({ErrorCode::Aborted, text("the proxy's {} threw: {}", name, reason)});
    // Kernels may be waiting for what this thread would have done on its connections.
    raiseInAll(used_, [&](const std::string& rank) {
      return Fault{ErrorCode::Aborted, text("a proxy of {} has ended: {}", rank, reason)};
    });
    return Turn::Finished;
  }

  const Fifo fifo_;
  const ProxyHandler handler_;
  const std::function<void()> threadInit_;
  DomainSet used_;
  std::optional<uint64_t> left_;  ///< While stopping, so that devices that push without end cannot prevent it.
};

}  // namespace

}  // namespace detail

Proxy::Proxy(ProxyHandler handler, std::function<void()> threadInit, int fifoSize)
    : fifo_(std::make_shared<Fifo>(fifoSize)),
      thread_(std::make_shared<detail::ProxyThread>(
          std::make_unique<detail::HandlerWork>(*fifo_, std::move(handler), std::move(threadInit)))) {}

Proxy::Proxy(ProxyHandler handler, int fifoSize) : Proxy(std::move(handler), nullptr, fifoSize) {}

Proxy::~Proxy() = default;

void Proxy::start(bool blocking) {
  fifo_->check();
  thread_->start(blocking);
  if (blocking) fifo_->check();
}

void Proxy::stop() { thread_->stop(); }

}  // namespace weft
