// The Python module. weft.torch compiles this folder against the installed PyTorch, since no binary fits two versions.

#include <pthread.h>
#include <pybind11/chrono.h>
#include <torch/csrc/utils/pybind.h>

#include "backend.hpp"

namespace weft::pytorch {

namespace {

std::atomic<unsigned long> mainThread;

/// Ends the wait for a new group's ranks once the default group knows that one of them is lost.
class LostRankCheck final : InterruptCheck {
 public:
  LostRankCheck(const Backend* world, const std::vector<int>& ranks) : world_(world), ranks_(ranks) {}

 private:
  bool isInterruptRequested() noexcept override {
    poll();
    try {
      if (world_ != nullptr) world_->checkRanks(ranks_);
    } catch (const std::exception&) {
      return true;
    }
    return isInterrupted();
  }

  const Backend* const world_;
  const std::vector<int>& ranks_;
};

/// `world` is null unless this is a sub-group, and the default group is Weft's.
c10::intrusive_ptr<Backend> formBackend(const std::string& id, int rank, const std::vector<int>& jobRanks,
                                        const Backend* world, const std::string& name, Milliseconds timeout,
                                        bool holdsStreamOnFault) {
  UniqueId place{};
  if (id.size() != place.size()) refuse("an id has ", place.size(), " bytes");
  std::ranges::copy(id, place.begin());
  // Shrinking the default group renumbers its ranks, but a process keeps its first number.
  if (world == nullptr) setJobRank(jobRanks.at(rank));
  const TeamOptions options = optionsOf(name, timeout, holdsStreamOnFault);
  Team team;
  Interruptible::run(nullptr, {}, [&] {
    const auto bootstrap = std::make_shared<TcpBootstrap>(rank, static_cast<int>(jobRanks.size()));
    try {
      const LostRankCheck check(world, jobRanks);
      bootstrap->initialize(place, std::chrono::ceil<std::chrono::seconds>(timeout).count());
    } catch (const Error& error) {
      if (world != nullptr) world->checkRanks(jobRanks);
      if (std::ranges::is_sorted(jobRanks) && jobRanks.back() + 1 == std::ssize(jobRanks)) throw;
      // Ranks that have not met do not know each other's numbers in the job.
      throw Error(c10::str(error.what(), ". These numbers count within the group ", name, ", of the ranks ",
                           c10::ArrayRef(jobRanks)),
                  error.getErrorCode());
    }
    if (options.timeout.count() > 0) bootstrap->setTimeout(options.timeout);
    team = Team(bootstrap, options);
  });
  return c10::make_intrusive<Backend>(std::move(team), options);
}

void translateError(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(std::move(thrown));
  } catch (const BaseError& error) {
    const auto* own = dynamic_cast<const Error*>(&error);
    const std::string code = errorToString(own != nullptr ? own->getErrorCode() : ErrorCode::SystemError);
    const py::object raised = py::module_::import("weft.torch._errors").attr("error_of")(code, py::bytes(error.what()));
    py::set_error(py::type::handle_of(raised), raised);
  }
}

}  // namespace

std::exception_ptr runSignalHandlers() noexcept {
  // The other threads avoid the GIL, which one that outlives Python may not take.
  if (PyThread_get_thread_ident() != mainThread || Py_IsInitialized() == 0) return nullptr;
  try {
    const py::gil_scoped_acquire acquired;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  } catch (const std::exception&) {
    return std::current_exception();
  }
  return nullptr;
}

void withoutGil(const std::function<void()>& wait) {
  std::optional<py::gil_scoped_release> released;
  if (Py_IsInitialized() != 0 && PyGILState_Check() != 0) released.emplace();
  wait();
}

}  // namespace weft::pytorch

PYBIND11_MODULE(weft_torch_backend, module) {
  using namespace weft::pytorch;
  using WithoutGil = py::call_guard<py::gil_scoped_release>;

  mainThread = py::module_::import("threading").attr("main_thread")().attr("ident").cast<unsigned long>();
  pthread_atfork(nullptr, nullptr, [] { mainThread = PyThread_get_thread_ident(); });
  py::register_exception_translator(translateError);

  py::class_<Backend::Options, c10d::Backend::Options, c10::intrusive_ptr<Backend::Options>>(module, "Options")
      .def("__deepcopy__", [](const Backend::Options& self, const py::dict& /*memo*/) {
        return c10::make_intrusive<Backend::Options>(self.timeout);
      });
  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
      .def_property_readonly("options", &Backend::options)
      // PyTorch calls this on the ranks that a new group leaves out, which have nothing to do here.
      .def("perform_nocolor_split", [](const Backend& /*self*/, const py::object& /*device*/) {})
      .def("_set_default_timeout", &Backend::setTimeout, WithoutGil())
      .def("check_ranks", &Backend::checkRanks, WithoutGil())
      .def("agree_on_lost_ranks", &Backend::agreeOnLostRanks, WithoutGil());
  module.def("form_backend", formBackend, WithoutGil());
  module.def("leave_all", &Group::leaveAll, WithoutGil());
}
