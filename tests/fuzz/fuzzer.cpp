// The entry points of libFuzzer. tools/fuzz names the target and the corpus in the environment.
// With no target named, it lists them.

#include <fmt/format.h>

#include <cstdlib>

#include "support/helpers.hpp"
#include "targets.hpp"

namespace {

const ckptdb::test::FuzzTarget* target = nullptr;

}  // namespace

// NOLINTBEGIN(concurrency-mt-unsafe): there is one thread.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* name = std::getenv("CKPTDB_FUZZ_TARGET");
  if (name == nullptr) {
    for (const auto& entry : ckptdb::test::fuzz_targets()) {
      fmt::print("{}\n", entry.first);
    }
    std::exit(0);
  }
  target = &ckptdb::test::fuzz_targets().at(name);
  if (const char* seed = std::getenv("CKPTDB_FUZZ_SEED")) {
    ckptdb::test::overwrite_file(seed, target->seed());
  }
  return 0;
}
// NOLINTEND(concurrency-mt-unsafe)

extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, std::size_t size) {
  (void)ckptdb::test::error_of([&] { target->run({data, size}); });
  return 0;
}
