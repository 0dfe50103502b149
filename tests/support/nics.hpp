#pragma once

// The NICs of a test: those of the model, unless WEFT_TEST_NICS is "real". Tests with "Ib" in their names can use
// either, and those with "Model" need the model.

#include <gtest/gtest.h>

#include <map>
#include <optional>
#include <string>
#include <weft/transport.hpp>

#include "nic_model/control.hpp"

namespace weft::test {

/// Settings that last as long as this object.
class Environment {
 public:
  Environment() = default;
  ~Environment();
  Environment(const Environment&) = delete;
  Environment& operator=(const Environment&) = delete;

  void set(const std::string& name, const std::string& value);

 private:
  std::map<std::string, std::optional<std::string>> before_;
};

/// The ways in which a connection can use its NIC.
enum class Rdma { None, Host, NoAtomic, Staged, Striped, Reliable, Dynamic };

inline bool postsFromDevice(Rdma rdma) { return rdma == Rdma::Reliable || rdma == Rdma::Dynamic; }
/// For the end of a test's name.
std::string nameOf(Rdma rdma);

/// Sets up for ranks that have yet to start. `model` adds to NIC_MODEL, whose seed comes from the test's name.
void useNics(Environment& environment, Rdma rdma, const std::string& model = "");
/// Two ranks use different NICs, if there are several.
Transport nicOfRank(int rank);

/// The model of this process.
namespace model {
NicModelCounters counters();
void fail(uint64_t afterRequests, int status);
void pause(bool paused);
void holdReplies(bool held);
/// Of the NIC's first port.
void setLink(unsigned nic, bool up);
/// Loads the stand-in for GDRCopy, and returns its count of copies.
uint64_t gdrCopies();
}  // namespace model

}  // namespace weft::test
