#include "index/store_lock.hpp"

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <thread>

#include "codec/bytes.hpp"
#include "codec/hash.hpp"
#include "core/fail.hpp"

namespace ckptdb::engine {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::uint64_t kTurnstileByte = 0;
constexpr std::uint64_t kStoreByte = 1;
constexpr std::uint64_t kRewriteByte = 2;
constexpr std::uint64_t kGarbageByte = 3;
/// A branch's byte is this plus the hash of its name, modulo this.
constexpr std::uint64_t kFirstBranchByte = std::uint64_t{1} << 61U;
constexpr std::chrono::seconds kReaderPatience{2};

// The kernel has no lock with a time limit, so this polls.
bool wait_for_byte(const UninheritedFile& file, std::uint64_t byte, LockMode mode,
                   Clock::time_point deadline, const OpenOptions& options) {
  constexpr std::chrono::microseconds kLongestPause{2000};
  std::chrono::microseconds pause{20};
  while (!file->try_lock(byte, mode)) {
    if (Clock::now() >= deadline) {
      return false;
    }
    if (options.while_waiting) {
      options.while_waiting();
    }
    std::this_thread::sleep_for(pause);
    pause = std::min(2 * pause, kLongestPause);
  }
  return true;
}

/// Whoever waits for the store holds the turnstile, which keeps newcomers of the other kind out.
/// So overlapping readers cannot starve a writer, nor a busy writer its readers.
bool acquire(const UninheritedFile& file, LockMode mode, Clock::duration patience,
             const OpenOptions& options) {
  const Clock::time_point deadline = Clock::now() + patience;
  if (!wait_for_byte(file, kTurnstileByte, mode, deadline, options) ||
      !wait_for_byte(file, kStoreByte, mode, deadline, options)) {
    return false;
  }
  file->unlock(kTurnstileByte);
  return true;
}

[[noreturn]] void give_up(const StoreFolder& store) {
  throw Error("wait any longer for a stopped or stuck process to unlock", store.layout.lock(),
              ETIMEDOUT);
}

UninheritedFile open_or_create(const Path& path) {
  for (const auto access : {File::Access::Update, File::Access::Create, File::Access::Update}) {
    if (auto file = UninheritedFile::try_open(path, access)) {
      return std::move(*file);
    }
  }
  throw Error("open", path, ENOENT);
}

}  // namespace

bool means_no_locks(const Error& error) {
  const int cause = error.system_error();
  return cause == ENOSYS || cause == ENOLCK || cause == EOPNOTSUPP || cause == EINVAL;
}

StoreLock StoreLock::exclusive(const StoreFolder& store) {
  UninheritedFile file = open_or_create(store.layout.lock());
  try {
    if (acquire(file, LockMode::Exclusive, store.options.lock_timeout, store.options)) {
      return StoreLock(std::move(file));
    }
  } catch (const Error& error) {
    if (!means_no_locks(error)) {
      throw;
    }
    throw Error("write without file locks (on Lustre, mount with flock; on NFS, without nolock) to",
                store.layout.root(), error.system_error());
  }
  give_up(store);
}

StoreLock StoreLock::for_rewriting(const StoreFolder& store) {
  store.check_writable();
  UninheritedFile file = open_or_create(store.layout.lock());
  wait_for_byte(file, kRewriteByte, LockMode::Exclusive, Clock::time_point::max(), store.options);
  return StoreLock(std::move(file));
}

StoreLock StoreLock::for_garbage(const StoreFolder& store, LockMode mode) {
  store.check_writable();
  UninheritedFile file = open_or_create(store.layout.lock());
  if (!wait_for_byte(file, kGarbageByte, mode, Clock::now() + store.options.lock_timeout,
                     store.options)) {
    give_up(store);
  }
  return StoreLock(std::move(file));
}

StoreLock StoreLock::for_branch(const StoreFolder& store, std::string_view branch) {
  store.check_writable();
  UninheritedFile file = open_or_create(store.layout.lock());
  const std::uint64_t byte = kFirstBranchByte + hash_of(bytes_of(branch)).low % kFirstBranchByte;
  if (!file->try_lock(byte, LockMode::Exclusive)) {
    fail(
        ErrorCode::Conflict,
        "another job is saving to the branch {} of {}; stop it, or choose another branch or folder",
        cite(branch), cite(store.layout.root().native()));
  }
  return StoreLock(std::move(file));
}

std::optional<StoreLock> StoreLock::try_shared(const StoreFolder& store) {
  try {
    auto file = UninheritedFile::try_open(store.layout.lock(), File::Access::Read);
    if (file && acquire(*file, LockMode::Shared, kReaderPatience, store.options)) {
      return StoreLock(std::move(*file));
    }
  } catch (const Error& error) {
    if (!means_no_locks(error)) {
      throw;
    }
  }
  return std::nullopt;
}

}  // namespace ckptdb::engine
