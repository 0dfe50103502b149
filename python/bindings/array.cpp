#include "array.hpp"

#include <weft/buffer.hpp>

namespace weft::python {

namespace {

constexpr int32_t kGpuKind = WEFT_FOR_AMD ? dlpack::kRocm : dlpack::kCuda;

/// What all arrays of one Python type have in common.
struct ArrayType {
  const dlpack::Exchange* exchange = nullptr;  ///< The quick way, where it has one.
  bool onlyWraps = false;  ///< PyTorch lends such a subclass too, with an address that leads nowhere.
};

const ArrayType& arrayTypeOf(nb::handle object) {
  // Looking for an attribute that is missing takes longer than a small collective. The references are never dropped.
  static auto& known = *new std::unordered_map<PyObject*, ArrayType>;
  const nb::handle type = object.type();
  if (const auto found = known.find(type.ptr()); found != known.end()) return found->second;
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  const dlpack::Exchange* exchange = nullptr;
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") != 0) {
    exchange = static_cast<const dlpack::Exchange*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  }
  while (exchange != nullptr && exchange->major != dlpack::kMajorVersion) exchange = exchange->older;
  const nb::object dispatch = nb::getattr(type, "__torch_dispatch__", nb::none());
  return known[type.inc_ref().ptr()] = {exchange, !dispatch.is_none() && PyCFunction_Check(dispatch.ptr()) == 0};
}

Stream currentStream(const dlpack::Exchange& exchange, const Device& gpu) {
  void* stream = nullptr;
  if (exchange.currentStream(kGpuKind, gpu.id, &stream) != 0) nb::raise_python_error();
  return static_cast<Stream>(stream);
}

Device deviceOfKind(int32_t kind, int32_t id, const char* role) {
  if (kind == dlpack::kCpu || kind == dlpack::kCudaHost || kind == dlpack::kRocmHost) return DeviceType::CPU;
  if (kind == kGpuKind) return {DeviceType::GPU, id};
  reject(std::string(role) + " is on a kind of device that Weft cannot use: number " + std::to_string(kind) +
         " in DLPack");
}

void expectOn(const Device& wanted, const Device& found, const char* role) {
  if (found.type == wanted.type && (found.type == DeviceType::CPU || found.id == wanted.id)) return;
  reject(std::string(role) + " is on " + nameOf(found) + ", but the team is on " + nameOf(wanted));
}

nb::object askForCapsule(ArrayArgument object, const char* role, const Device* device, Stream stream) {
  const nb::object lend = nb::getattr(object, "__dlpack__", nb::none());
  if (lend.is_none()) {
    throw nb::type_error((std::string(role) + " must be an array with __dlpack__, such as NumPy's, PyTorch's, CuPy's " +
                          "or JAX's, not " + nb::inst_name(object).c_str())
                             .c_str());
  }
  nb::object consumer = nb::none();
  if (device != nullptr && device->type == DeviceType::GPU) {
    // An array on the CPU would complain of the stream instead.
    const nb::object place = object.attr("__dlpack_device__")();
    expectOn(*device, deviceOfKind(nb::cast<int32_t>(place[0]), nb::cast<int32_t>(place[1]), role), role);
    // DLPack calls CUDA's default stream 1.
    consumer = nb::int_(stream != nullptr || WEFT_FOR_AMD ? reinterpret_cast<uintptr_t>(stream) : 1);
  }
  try {
    return lend("stream"_a = consumer, "max_version"_a = nb::make_tuple(dlpack::kMajorVersion, dlpack::kMinorVersion));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return lend("stream"_a = consumer);
}

template <class Loan>
void endLoan(void* pointer) {
  auto* loan = static_cast<Loan*>(pointer);
  if (loan->release != nullptr) loan->release(loan);
}

/// Null unless the capsule has this name. The new name tells it that its loan has been taken.
template <class Loan>
Loan* takeLoan(const nb::object& capsule, const char* name, const char* usedName) {
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
  auto* loan = static_cast<Loan*>(PyCapsule_GetPointer(capsule.ptr(), name));
  PyCapsule_SetName(capsule.ptr(), usedName);
  return loan;
}

}  // namespace

bool isJax(nb::handle object) {
  const nb::str name = nb::inst_name(object);
  const std::string_view text(name.c_str());
  return text.starts_with("jax.") || text.starts_with("jaxlib.");
}

Array::Array(ArrayArgument object, const char* role, Access access, const Device* device, Stream stream) {
  const uint64_t flags = borrow(object, role, device, stream);
  if (device != nullptr) expectOn(*device, this->device(role), role);
  if (access == Access::Write && flags != 0) {
    reject(std::string(role) + " is read-only, as all of JAX's arrays are; give one that may be written");
  }
  if (type().bits * type().lanes % 8 != 0) reject(std::string(role) + " has elements that are not whole bytes");
  count_ = 1;
  bool isDense = true;
  for (int axis = tensor_->ndim - 1; axis >= 0; --axis) {
    const int64_t length = tensor_->shape[axis];
    isDense &= length == 1 || tensor_->strides == nullptr || std::cmp_equal(tensor_->strides[axis], count_);
    count_ *= length;
  }
  if (!isDense && count_ > 0) reject(std::string(role) + " must be contiguous, in C's order; Weft makes no copy");
}

uint64_t Array::borrow(ArrayArgument object, const char* role, const Device* device, Stream stream) {
  const auto [exchange, onlyWraps] = arrayTypeOf(object);
  if (onlyWraps) {
    reject(std::string(role) + " is a " + nb::inst_name(object).c_str() + ", which only wraps a tensor; give that");
  }
  dlpack::Versioned* versioned = nullptr;
  // Only the slow way makes another stream wait for the library's own.
  const bool isOnGpu = device != nullptr && device->type == DeviceType::GPU;
  if (exchange != nullptr && (!isOnGpu || currentStream(*exchange, *device) == stream)) {
    if (exchange->lend(object.ptr(), &versioned) != 0) nb::raise_python_error();
    // Only the slow way refuses a view that PyTorch has yet to conjugate.
    if (versioned->tensor.dtype.code == dlpack::kComplex) endLoan<dlpack::Versioned>(std::exchange(versioned, nullptr));
  }
  if (versioned == nullptr) {
    const nb::object capsule = askForCapsule(object, role, device, stream);
    if (auto* loan = takeLoan<dlpack::Unversioned>(capsule, "dltensor", "used_dltensor")) {
      managedTensor_ = {loan, endLoan<dlpack::Unversioned>};
      tensor_ = &loan->tensor;
      // JAX's arrays never change, but do not tell DLPack.
      return isJax(object) ? dlpack::kReadOnly : uint64_t{0};
    }
    versioned = takeLoan<dlpack::Versioned>(capsule, "dltensor_versioned", "used_dltensor_versioned");
    if (versioned == nullptr) reject(std::string("the __dlpack__ of ") + role + " gave no DLPack capsule");
  }
  managedTensor_ = {versioned, endLoan<dlpack::Versioned>};
  if (versioned->major != dlpack::kMajorVersion) reject(std::string(role) + " comes in a later version of DLPack");
  tensor_ = &versioned->tensor;
  return versioned->flags & (dlpack::kReadOnly | dlpack::kCopied);
}

Device Array::device(const char* role) const {
  return deviceOfKind(tensor_->device.device_type, tensor_->device.device_id, role);
}

std::string Array::typeName() const {
  if (type().code == dlpack::kBool) return "bool";
  if (type().code == dlpack::kE4M3) return "float8_e4m3fn";
  if (type().code == dlpack::kE5M2) return "float8_e5m2";
  constexpr std::array kKinds{"int", "uint", "float", "handle", "bfloat", "complex"};
  if (type().code >= kKinds.size() || type().lanes != 1) return "DLPack's type " + std::to_string(type().code);
  return kKinds[type().code] + std::to_string(type().bits);
}

std::optional<DataType> Array::dataType() const {
  using enum DataType;
  using namespace dlpack;
  constexpr std::array<std::pair<TypeCode, DataType>, 12> kTypes{{{kFloat, Float32},
                                                                  {kFloat, Float16},
                                                                  {kBFloat, BFloat16},
                                                                  {kFloat, Float64},
                                                                  {kInt, Int8},
                                                                  {kInt, Int32},
                                                                  {kInt, Int64},
                                                                  {kUInt, UInt8},
                                                                  {kUInt, UInt32},
                                                                  {kUInt, UInt64},
                                                                  {kE4M3, Float8E4M3},
                                                                  {kE5M2, Float8E5M2}}};
  for (const auto& [code, each] : kTypes) {
    if (type().code == code && type().bits == 8 * sizeOf(each) && type().lanes == 1) return each;
  }
  return std::nullopt;
}

Stream streamFor(StreamArgument given, nb::handle array, const Device& device) {
  if (device.type != DeviceType::GPU) {
    if (!given.is_none()) reject("a team on the CPU takes no stream");
    return nullptr;
  }
  const dlpack::Exchange* exchange = given.is_none() ? arrayTypeOf(array).exchange : nullptr;
  if (exchange != nullptr) return currentStream(*exchange, device);
  static const nb::handle kFind = nb::object(nb::module_::import_("weft._streams").attr("address_of")).release();
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python's libraries know streams by number
  return reinterpret_cast<Stream>(nb::cast<uintptr_t>(kFind(given, array, device.id)));
}

void bindBlock(nb::module_& module) {
  const auto placeOf = [](const Block& block) {
    return block.device.type == DeviceType::GPU ? std::pair(kGpuKind, block.device.id)
                                                : std::pair(int32_t{dlpack::kCpu}, 0);
  };
  nb::class_<Block>(module, "Buffer",
                    "Zeroed bytes that every process on this host can map. Any library's `from_dlpack` views them.")
      .def(
          "__init__",
          [](Block* self, size_t bytes, DeviceArgument device) {
            const auto buffer = std::make_shared<const Buffer>(deviceOf(device), bytes);
            new (self) Block{buffer->data(), bytes, buffer->device(), buffer};
          },
          "nbytes"_a, "device"_a = "gpu")
      .def_ro("nbytes", &Block::bytes)
      .def_prop_ro("device", [](const Block& self) { return nameOf(self.device); })
      .def_prop_ro("address",
                   [](const Block& self) {
                     self.owner.requireOwn();
                     return reinterpret_cast<uintptr_t>(self.data);
                   })
      .def("__dlpack_device__",
           [=](const Block& self) {
             return nb::typed<nb::tuple, int, int>(nb::make_tuple(placeOf(self).first, placeOf(self).second));
           })
      .def(
          "__dlpack__",
          [=](nb::pointer_and_handle<Block> self, const nb::kwargs& options) {
            self.p->owner.requireOwn();
            const auto [kind, id] = placeOf(*self.p);
            return nb::ndarray<nb::array_api, uint8_t>(self.p->data, {self.p->bytes}, self.h, {}, nb::dtype<uint8_t>(),
                                                       kind, id)
                .cast()
                .attr("__dlpack__")(**options);
          },
          nb::sig("def __dlpack__(self, **options: typing.Any) -> typing.Any"));
}

}  // namespace weft::python
