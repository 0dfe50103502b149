#include "frontends/nccl/scaler.hpp"

#include "frontends/nccl/gpu.hpp"

namespace weft::nccl {

namespace {

class CpuScaler final : public Scaler {
 public:
  void scale(const void* in, void* out, size_t count, const Factor& factor, Stream /*stream*/) override {
    detail::withFormat(factor.type, [&]<class Format>(Format) {
      typename Format::Stored by;
      typename Format::Stored value;
      std::memcpy(&by, factor.address != nullptr ? factor.address : &factor.bits, sizeof by);
      for (size_t offset = 0; offset < count * sizeof value; offset += sizeof value) {
        std::memcpy(&value, static_cast<const char*>(in) + offset, sizeof value);
        value = product<Format>(value, by);
        std::memcpy(static_cast<char*>(out) + offset, &value, sizeof value);
      }
    });
  }

  std::shared_ptr<void> borrow(size_t bytes, Stream /*stream*/) override {
    return std::make_unique_for_overwrite<char[]>(bytes);
  }
};

}  // namespace

std::unique_ptr<Scaler> makeScaler(Device device) {
  return device.type == DeviceType::GPU ? makeGpuScaler(device.id) : std::make_unique<CpuScaler>();
}

}  // namespace weft::nccl
