#pragma once

#include "arguments.hpp"
#include "dlpack.hpp"

namespace weft::python {

enum class Access { Read, Write };

/// Another library's array, borrowed through DLPack. It is dense, and is dropped under the GIL.
class Array {
 public:
  /// None at all.
  Array() = default;
  /// `role` names it in errors. If `device` is given it must be there, and on a GPU it is ready in `stream`.
  Array(ArrayArgument object, const char* role, Access access, const Device* device = nullptr, Stream stream = {});

  explicit operator bool() const { return tensor_ != nullptr; }
  void* data() const { return tensor_ != nullptr ? static_cast<char*>(tensor_->data) + tensor_->byte_offset : nullptr; }
  size_t count() const { return count_; }
  std::vector<int64_t> shape() const { return {tensor_->shape, tensor_->shape + tensor_->ndim}; }
  size_t elementBytes() const { return (type().bits * size_t{type().lanes} + 7) / 8; }
  size_t bytes() const { return count_ * elementBytes(); }
  const dlpack::Type& type() const { return tensor_->dtype; }
  std::string typeName() const;
  /// Empty for one that Weft can only move.
  std::optional<DataType> dataType() const;
  Device device(const char* role) const;

 private:
  /// Returns DLPack's flags.
  uint64_t borrow(ArrayArgument object, const char* role, const Device* device, Stream stream);

  std::unique_ptr<void, void (*)(void*)> managedTensor_{nullptr, nullptr};
  const dlpack::Tensor* tensor_ = nullptr;
  size_t count_ = 0;
};

bool isJax(nb::handle object);

/// `given`, or else the stream in which the library of `array`, which may be None, does its work on that GPU.
Stream streamFor(StreamArgument given, nb::handle array, const Device& device);

/// Memory of Weft's that other libraries borrow as an array of bytes.
struct Block {
  void* data;
  size_t bytes;
  Device device;
  detail::ProcessBound<const void> owner;
};

void bindBlock(nb::module_& module);

}  // namespace weft::python
