// Python functions as changes in a store's queue, and what becomes of them when the interpreter
// exits.

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <future>
#include <memory>
#include <stdexcept>
#include <thread>
#include <utility>

#include "bindings.hpp"
#include "ckptdb/internal/binding.hpp"

namespace ckptdb::python {
namespace {

/// The number of job threads that have yet to leave Python for good. Rises only under the GIL.
std::atomic<int> job_threads = 0;
/// Guarded by the GIL. Once set, no job thread may be left to run Python, so jobs run in the call.
bool is_exiting = false;

/// A job's exception. The engine may keep it past the interpreter, and drop it on any thread.
class RaisedInPython : public std::runtime_error {
 public:
  explicit RaisedInPython(const nb::python_error& error)
      : std::runtime_error(error.what()), exception_(share_with_engine(error.value())) {}

  void raise_again() const {
    PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(exception_.get())), exception_.get());
  }

 private:
  std::shared_ptr<PyObject> exception_;
};

/// Each function is dropped once it has been called, while the GIL is held.
struct Job {
  nb::object work;
  nb::object once_done;

  void run(bool is_in_the_call) {
    try {
      call(std::exchange(work, {}), nb::bool_(is_in_the_call));
    } catch (const nb::python_error& error) {
      throw RaisedInPython(error);
    }
  }

  void finish(BindingAccess::MarkAsSeen mark_as_seen) {
    try {
      call(std::exchange(once_done, {}),
           nb::cpp_function([mark = std::move(mark_as_seen)] { mark(); }));
    } catch (nb::python_error& error) {
      error.discard_as_unraisable("the callbacks of a save");
    }
  }
};

void run_in_background(const Store& store, const std::shared_ptr<Job>& job) {
  ++job_threads;
  try {
    const GilReleased released;
    BindingAccess::start_job(
        store,
        [job] {
          const GilHeld held;
          job->run(/*is_in_the_call=*/false);
        },
        [job](BindingAccess::MarkAsSeen mark_as_seen) {
          {
            const GilHeld held;
            job->finish(std::move(mark_as_seen));
          }
          --job_threads;
        });
  } catch (...) {
    --job_threads;
    throw;
  }
}

void run_in_the_call(const Store& store, Job& job) {
  without_gil([&] { store.flush(); });
  BindingAccess::MarkAsSeen mark_as_seen = [] {};
  try {
    job.run(/*is_in_the_call=*/true);
  } catch (const RaisedInPython& failure) {
    // The queue gets the failure all the same, so that the exit status shows it unless it is seen.
    const auto handed_over = std::make_shared<std::promise<BindingAccess::MarkAsSeen>>();
    auto result = handed_over->get_future();
    mark_as_seen = without_gil([&] {
      BindingAccess::start_job(
          store, [failure] { throw RaisedInPython(failure); },
          [handed_over](BindingAccess::MarkAsSeen mark) {
            handed_over->set_value(std::move(mark));
          });
      return result.get();
    });
  }
  job.finish(std::move(mark_as_seen));
}

void start_job(const Store& store, nb::object work, nb::object once_done) {
  const auto job = std::make_shared<Job>(Job{std::move(work), std::move(once_done)});
  is_exiting ? run_in_the_call(store, *job) : run_in_background(store, job);
}

/// Needed because Python drops what an exit handler raises, and exits with status 0.
void prepare_for_exit_handlers() {
  BindingAccess::leave_failures_to_exit();
  keep_changes_on_this_thread();
  without_gil(BindingAccess::wait_for_all);
}

void begin_exit() {
  is_exiting = true;
  const GilReleased released;
  while (job_threads > 0) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void translate_raised(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const RaisedInPython& raised) {
    raised.raise_again();
  }
}

}  // namespace

AsyncOptions callbacks_of(nb::handle capture) {
  const auto method = [capture](const char* name) {
    return [capture, name] {
      const GilHeld held;
      try {
        call(capture.attr(name));
      } catch (const nb::python_error& error) {
        throw RaisedInPython(error);
      }
    };
  };
  AsyncOptions async{.once_captured = method("check_capture"), .is_watched = true};
  if (nb::cast<bool>(capture.attr("overlaps"))) {
    async.once_only_late_is_left = method("release_caller");
    async.before_publishing = method("check_capture");
  }
  return async;
}

void bind_jobs(nb::module_& module) {
  ::pthread_atfork(nullptr, nullptr, [] { job_threads = 0; });
  nb::register_exception_translator(translate_raised);
  module.def("start_job", start_job);
  module.def("wait_for_room",
             [](const Store& store) { without_gil([&] { BindingAccess::wait_for_room(store); }); });
  module.def("flush", [](const Store& store, bool callbacks) {
    without_gil([&] { BindingAccess::flush(store, callbacks); });
  });
  module.def("prepare_for_exit_handlers", prepare_for_exit_handlers);
  module.def("report_jobs", [] { return without_gil(BindingAccess::report_all); });
  module.def("begin_exit", begin_exit);
}

}  // namespace ckptdb::python
