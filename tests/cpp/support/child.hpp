#pragma once

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <functional>
#include <new>
#include <stdexcept>
#include <utility>

namespace ckptdb::test {

/// For checks outside the main thread and process, where Catch2's cannot be used.
inline void ensure(bool condition, const char* what) {
  if (!condition) {
    throw std::runtime_error(what);
  }
}

/// A forked process. It is killed if it is still there when this is destroyed.
class Child {
 public:
  explicit Child(const std::function<void()>& work) : pid_(::fork()) {
    ensure(pid_ >= 0, "cannot fork");
    if (pid_ != 0) {
      return;
    }
    try {
      work();
      ::_exit(0);
    } catch (const std::exception& error) {
      (void)std::fprintf(stderr, "in a child: %s\n", error.what());
      ::_exit(1);
    }
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { (void)kill(); }

  /// Waits, and returns whether `work` returned.
  [[nodiscard]] bool succeeds() { return wait() == 0; }

  /// Waits until it has stopped or ended, and returns whether it has stopped.
  [[nodiscard]] bool stops() const {
    siginfo_t info{};
    ::waitid(P_PID, static_cast<id_t>(pid_), &info, WSTOPPED | WEXITED | WNOWAIT);
    return info.si_code == CLD_STOPPED;
  }
  void resume() const { ::kill(pid_, SIGCONT); }

  /// Returns whether it was still at work.
  [[nodiscard]] bool kill() { return pid_ > 0 && ::kill(pid_, SIGKILL) == 0 && wait() == SIGKILL; }

 private:
  int wait() {
    int status = 0;
    ::waitpid(std::exchange(pid_, -1), &status, 0);
    return status;
  }

  pid_t pid_;
};

/// A T that children share with their parent.
template <typename T>
class Shared {
 public:
  Shared()
      : value_(new (::mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
                           -1, 0)) T()) {}
  Shared(const Shared&) = delete;
  Shared& operator=(const Shared&) = delete;
  ~Shared() { ::munmap(value_, sizeof(T)); }

  T& operator*() const { return *value_; }

 private:
  T* value_;
};

}  // namespace ckptdb::test
