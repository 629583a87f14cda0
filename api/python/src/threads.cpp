#include "threads.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <system_error>
#include <thread>

#include "ckptdb/error.hpp"

namespace ckptdb::python {
namespace {

/// Set on a thread that works for the main thread.
thread_local const std::atomic<bool>* stop_request = nullptr;

/// Set while the engine has called back to run signal handlers, and for good once exit handlers
/// run. A change then stays on this thread, which is how the queue knows that it is nested: on
/// another thread it would wait behind the change that is waiting for the handler.
thread_local bool keeps_changes = false;

bool is_main_thread() { return ::syscall(SYS_gettid) == ::getpid(); }

/// Unlike a wait on a condition variable, a wait for an Event ends as soon as a signal arrives.
class Event {
 public:
  Event() : descriptor_(::eventfd(0, EFD_CLOEXEC)) {
    if (descriptor_ < 0) {
      throw std::system_error(errno, std::generic_category());
    }
  }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event() { ::close(descriptor_); }

  void set() const { ::eventfd_write(descriptor_, 1); }

  /// The time limit is for a signal that another thread has received.
  [[nodiscard]] bool wait_briefly() const {
    constexpr int kMilliseconds = 50;
    pollfd watched{descriptor_, POLLIN, 0};
    return ::poll(&watched, 1, kMilliseconds) > 0;
  }

 private:
  int descriptor_;
};

void run_handlers() {
  const GilHeld held;
  if (PyErr_CheckSignals() != 0) {
    throw nb::python_error();
  }
}

}  // namespace

void in_python(const std::function<void()>& work) {
  struct Sleeper {
    bool is_armed = true;
    ~Sleeper() {
      while (is_armed) {
        ::pause();
      }
    }
  } sleeper;
  // A thread's forced exit is not a std::exception, so only that exit leaves the sleeper armed.
  try {
    work();
  } catch (const std::exception&) {
    sleeper.is_armed = false;
    throw;
  }
  sleeper.is_armed = false;
}

GilHeld::GilHeld() {
  in_python([&] { before_ = PyGILState_Ensure(); });
}

GilHeld::~GilHeld() { PyGILState_Release(before_); }

GilReleased::~GilReleased() {
  in_python([&] { PyEval_RestoreThread(thread_); });
}

std::shared_ptr<PyObject> share_with_engine(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* shared) {
            const auto drop = [](void* pending) {
              Py_DECREF(static_cast<PyObject*>(pending));
              return 0;
            };
            if (Py_IsInitialized() != 0) {
              Py_AddPendingCall(drop, shared);
            }
          }};
}

void check_signals() {
  if (stop_request != nullptr && *stop_request) {
    throw Error(ErrorCode::Conflict, "the call was interrupted");
  }
  // Handlers run on the main thread only. Any other thread would just contend for the GIL.
  if (is_main_thread()) {
    struct Restore {
      bool before;
      ~Restore() { keeps_changes = before; }
    } const restore{std::exchange(keeps_changes, true)};
    run_handlers();
  }
}

void keep_changes_on_this_thread() { keeps_changes = true; }

Progress interruptible() {
  return [](std::uint64_t /*done*/, std::uint64_t /*total*/) { check_signals(); };
}

void run_beside_handlers(const std::function<void()>& work) {
  const GilReleased released;
  std::atomic<bool> should_stop = false;
  std::exception_ptr failure;
  std::optional<Event> ended;
  std::jthread worker;
  try {
    if (is_main_thread() && !keeps_changes) {
      ended.emplace();
      worker = std::jthread([&] {
        stop_request = &should_stop;
        try {
          work();
        } catch (...) {
          failure = std::current_exception();
        }
        ended->set();
      });
    }
  } catch (const std::system_error&) {
    ended.reset();  // A process at its limit of threads or descriptors still saves.
  }
  if (!worker.joinable()) {
    work();
    return;
  }
  try {
    while (!ended->wait_briefly()) {
      run_handlers();
    }
  } catch (...) {
    should_stop = true;
    throw;
  }
  worker.join();
  if (failure) {
    std::rethrow_exception(failure);
  }
}

}  // namespace ckptdb::python
