#pragma once

// Throwing ckptdb::Error, adding context to its message, and telling damage from other failures.

#include <fmt/format.h>

#include <cerrno>
#include <optional>
#include <utility>

#include "ckptdb/error.hpp"
#include "ckptdb/internal/quote.hpp"

namespace ckptdb::engine {

template <typename... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> message, Args&&... args) {
  throw Error(code, fmt::format(message, std::forward<Args>(args)...));
}

/// Runs `work`, and prefixes any error's message with `describe()`. A decoder knows what is wrong;
/// only its caller knows where. Storage errors name their file already.
template <typename Describe, typename Work>
decltype(auto) with_context(const Describe& describe, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    const std::string context = error.code() == ErrorCode::Storage ? "" : describe();
    if (context.empty()) {
      throw;
    }
    fail(error.code(), "{}: {}", context, error.what());
  }
}

/// Whether `error` says that stored bytes are wrong, or lie in a sector that cannot be read.
[[nodiscard]] inline bool means_damage(const Error& error) {
  return error.code() == ErrorCode::Corruption || error.system_error() == EIO;
}

/// Runs `work`, which only reads. Returns an error that means damage, and throws any other.
template <typename Work>
[[nodiscard]] std::optional<Error> damage_in(const Work& work) {
  try {
    work();
    return std::nullopt;
  } catch (const Error& error) {
    if (!means_damage(error)) {
      throw;
    }
    return error;
  }
}

/// Runs `work`, and returns false if it throws Corruption. For callers that have a fallback.
template <typename Work>
bool succeeds_undamaged(const Work& work) {
  try {
    work();
    return true;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::Corruption) {
      throw;
    }
    return false;
  }
}

}  // namespace ckptdb::engine
