#include "collective/signature.hpp"

#include <array>

#include "base/text.hpp"

namespace weft {

namespace {

template <class Enum, size_t kCount>
std::ostream& printName(std::ostream& out, Enum value, const std::array<const char*, kCount>& names) {
  const auto index = static_cast<size_t>(value);
  return index < kCount ? out << names[index] : out << static_cast<int>(value);
}

}  // namespace

std::ostream& operator<<(std::ostream& out, DataType type) {
  return printName(out, type,
                   std::array{"Int8", "UInt8", "Int32", "UInt32", "Int64", "UInt64", "Float16", "BFloat16", "Float32",
                              "Float64", "Float8E4M3", "Float8E5M2"});
}

std::ostream& operator<<(std::ostream& out, ReduceOp op) {
  return printName(out, op, std::array{"Sum", "Product", "Min", "Max", "Average"});
}

std::string detail::describeSignature(uint64_t word) {
  const auto signature = std::bit_cast<Signature>(word);
  const std::string call =
      static_cast<Collective>(signature.collective) == Collective::RegisterBuffer
          ? "allocate or registerBuffer"
          : text("allReduce(count {}, {}, {})", uint64_t{signature.count},
                 printed(static_cast<DataType>(signature.type)), printed(static_cast<ReduceOp>(signature.op)));
  return signature.rejected == 0 ? call : text("{} after {} that it rejected", call, uint64_t{signature.rejected});
}

}  // namespace weft
