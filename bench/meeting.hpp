#pragma once

// How the ranks that a benchmark forks, or starts as threads, find each other.

#include <memory>
#include <random>
#include <weft/bootstrap.hpp>

inline weft::UniqueId randomId() {
  std::random_device random;
  weft::UniqueId id;
  for (uint8_t& byte : id) byte = static_cast<uint8_t>(random());
  return id;
}

inline std::shared_ptr<weft::Bootstrap> meet(const weft::UniqueId& id, int rank, int count) {
  const auto bootstrap = std::make_shared<weft::TcpBootstrap>(rank, count);
  bootstrap->initialize(id);
  return bootstrap;
}
