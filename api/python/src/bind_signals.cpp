// A signal's handler that needs to know the sender, which Python does not tell its own handlers.

#include <unistd.h>

#include <csignal>

#include "bindings.hpp"

namespace ckptdb::python {
namespace {

void exit_if_sent_by_parent(int /*number*/, siginfo_t* signal, void* /*context*/) {
  if (signal->si_pid == ::getppid()) {
    ::_exit(0);
  }
}

/// Unlike a signal that is ignored or blocked, this is not passed on to the programs that it runs.
void heed_only_parent(int number) {
  struct sigaction action {};
  action.sa_sigaction = exit_if_sent_by_parent;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  ::sigaction(number, &action, nullptr);
}

}  // namespace

void bind_signals(nb::module_& module) { module.def("heed_only_parent", heed_only_parent); }

}  // namespace ckptdb::python
