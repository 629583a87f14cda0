// The `ckptdb` command, for the package's entry point. There it has clients for buckets and the
// hub.

#include "bindings.hpp"
#include "command_line.hpp"
#include "objects.hpp"

namespace ckptdb::python {
namespace {

/// `arguments` are bytes, and start with the command's name.
int run_command(const nb::list& arguments, nb::handle connect) {
  std::vector<const char*> words;
  for (const nb::handle argument : arguments) {
    words.push_back(nb::borrow<nb::bytes>(argument).c_str());
  }
  const cli::Clients clients{to_connect(connect), hub_client()};
  return without_gil([&] { return cli::run_command_line(words, clients); });
}

}  // namespace

void bind_command(nb::module_& module) { module.def("run_command", run_command); }

}  // namespace ckptdb::python
