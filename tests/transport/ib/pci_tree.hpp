#pragma once

#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace weft::test {

/// A stand-in for sysfs, with the model's NICs and some GPUs. A path goes from a host bridge down to a device.
class PciTree {
 public:
  PciTree() { std::filesystem::create_directories(root_ / "bus"); }
  ~PciTree() {
    std::error_code ignored;
    std::filesystem::remove_all(root_, ignored);
  }
  PciTree(const PciTree&) = delete;
  PciTree& operator=(const PciTree&) = delete;

  /// Returns its folder among the PCI devices.
  std::filesystem::path addGpu(const std::string& path, int node = 0) const { return add(path, node, "0x2330"); }

  /// It becomes the model's next NIC.
  void addNic(const std::string& path, int node = 0) {
    const std::filesystem::path folder = root_ / ("mlx5_" + std::to_string(nics_++));
    std::filesystem::create_directory(folder);
    std::filesystem::create_directory_symlink(add(path, node, "0x1021"), folder / "device");
  }

  /// For NIC_MODEL.
  std::string model() const { return "link=ib,nics=" + std::to_string(nics_) + ",sysfs=" + root_.string(); }

 private:
  std::filesystem::path add(const std::string& path, int node, const char* kind) const {
    const std::filesystem::path real = root_ / "devices" / path;
    std::filesystem::create_directories(real);
    std::ofstream(real / "numa_node") << node;
    std::ofstream(real / "device") << kind;
    std::filesystem::path link = root_ / "bus" / real.filename();
    std::filesystem::create_directory_symlink(real, link);
    return link;
  }

  const std::filesystem::path root_ = std::filesystem::temp_directory_path() / ("weft-pci-" + std::to_string(getpid()));
  int nics_ = 0;
};

}  // namespace weft::test
