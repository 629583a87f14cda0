#pragma once

// A library that is loaded at run time, so that ckptdb starts on machines that lack it.

#include <string>

namespace ckptdb::engine {

/// The library is never unloaded, since it may have started threads of its own.
class SharedLibrary {
 public:
  /// `name` is as for dlopen(). Throws Unsupported if it cannot be loaded.
  explicit SharedLibrary(const std::string& name);

  /// Throws Unsupported if the library has no such function.
  template <typename Signature>
  [[nodiscard]] Signature* function(const char* name) const {
    return reinterpret_cast<Signature*>(symbol(name));
  }

 private:
  [[nodiscard]] void* symbol(const char* name) const;

  void* handle_;
};

}  // namespace ckptdb::engine
