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

/// Throws `error` with `context` in front of its message. A decoder knows what is wrong; only its
/// caller knows where. Storage errors name their file already.
[[noreturn]] inline void fail_in(std::string_view context, const Error& error) {
  if (context.empty() || error.code() == ErrorCode::Storage) {
    throw Error(error);
  }
  fail(error.code(), "{}: {}", context, error.what());
}

/// Runs `work`, and passes any error to fail_in(), with `describe()` as its context.
template <typename Describe, typename Work>
decltype(auto) with_context(const Describe& describe, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail_in(describe(), error);
  }
}

/// Runs `work`. Returns an error that `is_expected` accepts, and throws any other.
template <typename Work>
[[nodiscard]] std::optional<Error> error_in(bool (*is_expected)(const Error&), const Work& work) {
  try {
    work();
    return std::nullopt;
  } catch (const Error& error) {
    if (!is_expected(error)) {
      throw;
    }
    return error;
  }
}

template <ErrorCode kCode>
[[nodiscard]] bool has_code(const Error& error) {
  return error.code() == kCode;
}

/// Whether `error` says that stored bytes are wrong, or lie in a sector that cannot be read.
[[nodiscard]] inline bool means_damage(const Error& error) {
  return error.code() == ErrorCode::Corruption || error.system_error() == EIO;
}

/// For reads of a manifest that nothing has pinned.
[[nodiscard]] inline bool means_damaged_or_removed(const Error& error) {
  return error.code() == ErrorCode::Corruption || error.code() == ErrorCode::NotFound;
}

/// For work that only reads: in a write, EIO says nothing of the stored bytes.
template <typename Work>
[[nodiscard]] std::optional<Error> damage_in(const Work& work) {
  return error_in(means_damage, work);
}

template <typename Work>
[[nodiscard]] std::optional<Error> corruption_in(const Work& work) {
  return error_in(has_code<ErrorCode::Corruption>, work);
}

/// For callers that have a fallback, and need no message.
template <typename Work>
bool succeeds_undamaged(const Work& work) {
  return !corruption_in(work);
}

/// For work on a snapshot that is of no more interest once it is removed. A bucket has no pins, so
/// there the work can find the snapshot's files deleted. Returns whether the work was finished.
template <typename Work>
bool unless_removed(const Work& work) {
  return !error_in(has_code<ErrorCode::NotFound>, work);
}

/// As succeeds_undamaged(), and also false if the snapshot that `work` reads has been deleted.
template <typename Work>
bool succeeds_if_readable(const Work& work) {
  return !error_in(means_damaged_or_removed, work);
}

/// For reads that only save time, of a snapshot that may be damaged, unreadable or deleted.
template <typename Work>
bool succeeds_if_at_hand(const Work& work) {
  return !error_in(
      [](const Error& error) { return means_damage(error) || means_damaged_or_removed(error); },
      work);
}

/// For tidying up, which fails no call. Returns whether `work` succeeded.
template <typename Work>
bool try_to(const Work& work) {
  return !error_in([](const Error& /*error*/) { return true; }, work);
}

/// Returns the result of `work`. A Corruption error gets the message `reword(its message)`.
template <typename Reword, typename Work>
auto rewording_corruption(const Reword& reword, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::Corruption) {
      throw;
    }
    throw Error(error.code(), reword(error.what()));
  }
}

}  // namespace ckptdb::engine
