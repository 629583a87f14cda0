#include "io/shared_library.hpp"

#include <dlfcn.h>

#include "core/fail.hpp"

namespace ckptdb::engine {
namespace {

void* found_by_loader(void* result) {
  if (result == nullptr) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the message for each thread.
    fail(ErrorCode::Unsupported, "{}", ::dlerror());
  }
  return result;
}

}  // namespace

SharedLibrary::SharedLibrary(const std::string& name)
    : handle_(found_by_loader(::dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL))) {}

void* SharedLibrary::symbol(const char* name) const {
  return found_by_loader(::dlsym(handle_, name));
}

}  // namespace ckptdb::engine
