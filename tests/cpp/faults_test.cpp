// The Nth call of every operation that writes goes wrong, for every N.

#include "support/catch.hpp"
#include "support/intercepting_file_system.hpp"
#include "support/scenario.hpp"

namespace ckptdb::test {
namespace {

struct Fault {
  const char* name;
  int answer;
  bool persists;

  [[nodiscard]] bool applies_to(Call call) const {
    if (answer == InterceptingFileSystem::kCutShort) {
      return call == Call::Read || call == Call::Write;
    }
    return answer != ENOSPC ||
           (call != Call::Open && call != Call::Read && call != Call::Unlink && call != Call::Lock);
  }
  [[nodiscard]] bool is_harmless() const { return answer != ENOSPC && answer != EIO; }
};

std::vector<Fault> faults() {
  std::vector<Fault> all{{"EIO once", EIO, false},
                         {"short", InterceptingFileSystem::kCutShort, true}};
  // Those two strike every call, and the rest take minutes more.
  if (!kIsSanitized || is_long_run()) {
    all.push_back({"ENOSPC", ENOSPC, true});
  }
  if (is_long_run()) {
    all.insert(all.end(),
               {{"EIO", EIO, true}, {"ENOSPC once", ENOSPC, false}, {"EINTR", EINTR, false}});
  }
  return all;
}

struct Outcome {
  bool has_struck = false;
  std::optional<Error> error;
};

Outcome run_with_fault(const Step& step, const fs::path& store, const Fault& fault, int nth) {
  int calls = 0;
  const InterceptingFileSystem kernel([&](Call call) {
    if (!fault.applies_to(call)) {
      return 0;
    }
    ++calls;
    return calls == nth || (fault.persists && calls > nth) ? fault.answer : 0;
  });
  auto error = error_of([&] { step.run(store); });
  return {calls >= nth, std::move(error)};
}

TEST_CASE("a failing call leaves the old or the new state, and the next attempt works") {
  const Fault fault = GENERATE(from_range(faults()));
  const Scratch scratch(Scratch::kInMemory);
  const fs::path store = scratch / "store";
  const fs::path start = scratch / "start";
  const fs::path trial = scratch / "trial";
  for (const Step& step : scenario()) {
    step.prepare(store);
    copy_store(store, start);
    const std::string before = observe(store);
    step.run(store);
    const std::string after = observe(store);

    for (int nth = 1;; ++nth) {
      INFO(fault.name << " at call " << nth << " of " << step.name);
      copy_store(start, trial);
      const auto [has_struck, error] = run_with_fault(step, trial, fault, nth);
      const std::string seen = observe(trial);
      if (error) {
        INFO(error->what());
        REQUIRE(!fault.is_harmless());
        REQUIRE(error->system_error() == fault.answer);
        REQUIRE(!error->path().empty());
        // A save takes itself back, unless that call fails too.
        const bool may_stand = fault.answer == EIO ? fault.persists : false;
        REQUIRE(
            (seen == before || (seen == after && (may_stand || !step.name.starts_with("save")))));
      }
      if (error && seen == before) {
        step.run(trial);
      }
      REQUIRE(observe(trial) == after);
      const std::string trouble = fault.is_harmless() ? "" : trouble_carrying_on(trial);
      INFO(trouble);
      REQUIRE(trouble.empty());
      if (!has_struck) {
        break;
      }
    }
  }
}

TEST_CASE("without locks, reading works and writing says why it does not") {
  const Scratch scratch;
  const Store writer = open_to_append(scratch.path());
  save_step(writer, 1);
  const std::string before = observe(scratch.path());
  const int cause = GENERATE(ENOSYS, ENOLCK);
  const InterceptingFileSystem kernel([&](Call call) { return call == Call::Lock ? cause : 0; });
  CHECK(
      fails(ErrorCode::Storage, "mount with flock", [&] { (void)open_to_append(scratch.path()); }));
  CHECK(fails(ErrorCode::Storage, "without file locks", [&] { save_step(writer, 2); }));
  CHECK(observe(scratch.path()) == before);
  CHECK(Store::open(scratch.path()).verify().ok());
}

TEST_CASE("a cold load asks for whole pages, one after another") {
  /// On storage with high latency, what counts is the number of requests and of jumps.
  struct Recorder : engine::FileSystem {
    int requests = 0;
    int jumps = 0;
    off_t next = 0;
    ssize_t read(int descriptor, void* data, std::size_t size, off_t offset) override {
      ++requests;
      jumps += offset == next ? 0 : 1;
      next = offset + static_cast<off_t>(size);
      return FileSystem::read(descriptor, data, size, offset);
    }
  } recorder;
  const Scratch scratch;
  const Store store = open_to_append(scratch.path(), 1);
  const Blobs blobs{{"w", random_bytes(128 * kPage, 1)}};
  store.save(state_of(blobs));
  const engine::ScopedFileSystem installed(recorder);
  CHECK(holds(store.snapshot(), blobs));
  CHECK(recorder.requests < 128 + 15);
  CHECK(recorder.jumps < 20);
}

}  // namespace
}  // namespace ckptdb::test
