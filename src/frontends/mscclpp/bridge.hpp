#pragma once

#include <mscclpp.hpp>

#include "base/errors.hpp"

namespace mscclpp::inline v0_1 {

/// Shows a first-generation bootstrap to the core.
class BootstrapBridge : public weft::Bootstrap {
 public:
  explicit BootstrapBridge(std::shared_ptr<BaseBootstrap> outer) : outer_(std::move(outer)) {
    if (!outer_) weft::detail::throwInvalid("a communicator needs a bootstrap, and this one is null");
  }

  using weft::Bootstrap::recv;
  using weft::Bootstrap::send;
  int getRank() const override { return outer_->getRank(); }
  int getNranks() const override { return outer_->getNranks(); }
  int getNranksPerNode() const override {
    weft::detail::throwInvalid("a first-generation bootstrap does not know how many ranks a host has");
  }
  void send(void* data, int size, int peer, int tag) override { outer_->send(data, size, peer, tag); }
  void recv(void* data, int size, int peer, int tag) override { outer_->recv(data, size, peer, tag); }
  void allGather(void* allData, int size) override { outer_->allGather(allData, size); }
  void barrier() override { outer_->barrier(); }

 private:
  std::shared_ptr<BaseBootstrap> outer_;
};

}  // namespace mscclpp::inline v0_1
