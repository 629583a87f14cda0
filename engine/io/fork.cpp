#include "io/fork.hpp"

#include <pthread.h>

#include <list>
#include <utility>

namespace ckptdb::engine {
namespace {

struct ForkState {
  std::mutex mutex;
  std::list<File> uninherited;
};

ForkState& state() {
  // Never destroyed: another thread may still be using a store while the process exits.
  static auto* const shared = new ForkState();
  return *shared;
}

void close_uninherited() {
  for (File& file : state().uninherited) {
    file.close();
  }
  state().mutex.unlock();
}

// Registered at load, since on first use a fork could come between registering and noting so.
[[maybe_unused]] const int kHandlers = ::pthread_atfork(
    [] { state().mutex.lock(); }, [] { state().mutex.unlock(); }, close_uninherited);

}  // namespace

std::unique_lock<std::mutex> hold_off_forks() { return std::unique_lock(state().mutex); }

std::optional<UninheritedFile> UninheritedFile::try_open(Path path, File::Access access) {
  const auto lock = hold_off_forks();
  auto file = File::try_open(std::move(path), access);
  if (!file) {
    return std::nullopt;
  }
  return UninheritedFile(&state().uninherited.emplace_back(std::move(*file)));
}

void UninheritedFile::Close::operator()(File* file) const noexcept {
  const auto lock = hold_off_forks();
  state().uninherited.remove_if([&](const File& candidate) { return &candidate == file; });
}

}  // namespace ckptdb::engine
