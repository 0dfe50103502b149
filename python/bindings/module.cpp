#include "module.hpp"

#include <weft/version.hpp>

namespace weft::python {

namespace {

const char* exceptionFor(const BaseError& error) {
  const auto* own = dynamic_cast<const Error*>(&error);
  switch (own != nullptr ? own->getErrorCode() : ErrorCode::SystemError) {
    case ErrorCode::InvalidUsage:
      return "InvalidUsage";
    case ErrorCode::RemoteError:
      return "RemoteError";
    case ErrorCode::Timeout:
      return "Timeout";
    case ErrorCode::Aborted:
      return "Aborted";
    default:
      return "Error";
  }
}

void translate(const std::exception_ptr& thrown, void* errors) {
  try {
    std::rethrow_exception(thrown);
  } catch (const BaseError& error) {
    // The text may quote a peer or the environment, and so be no UTF-8.
    const std::string_view text(error.what());
    const nb::object message = nb::steal(PyUnicode_DecodeUTF8(error.what(), std::ssize(text), "replace"));
    PyErr_SetObject(nb::getattr(static_cast<PyObject*>(errors), exceptionFor(error)).ptr(), message.ptr());
  }
}

}  // namespace

}  // namespace weft::python

NB_MODULE(_core, module) {
  using namespace weft::python;
  nb::set_leak_warnings(false);  // A program may end while a thread of its own still holds a team.
  nb::register_exception_translator(translate, nb::module_::import_("weft._errors").release().ptr());
  SignalWatch::learnMainThread();
  module.def("version", weft::version, "That of the loaded library.");
  bindBlock(module);
  bindBootstrap(module);
  bindTeam(module);
  bindConnections(module);
  bindSetUp(module);
  bindChannels(module);
  bindExperts(module);
}
