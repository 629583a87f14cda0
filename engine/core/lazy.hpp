#pragma once

// Initialisation on first use that is safe for many threads, and across a fork.

#include <atomic>
#include <memory>

namespace ckptdb::engine {

/// Racing threads may each make a value, and all get the first that was stored. No lock is taken,
/// so a fork cannot leave a lock held.
template <typename T>
class Lazy {
 public:
  Lazy() = default;
  Lazy(const Lazy&) = delete;
  Lazy& operator=(const Lazy&) = delete;
  ~Lazy() { delete value_.load(); }

  template <typename Make>
  const T& get(const Make& make) const {
    const T* known = value_.load();
    if (known != nullptr) {
      return *known;
    }
    auto made = std::make_unique<const T>(make());
    return value_.compare_exchange_strong(known, made.get()) ? *made.release() : *known;
  }

 private:
  mutable std::atomic<const T*> value_ = nullptr;
};

}  // namespace ckptdb::engine
