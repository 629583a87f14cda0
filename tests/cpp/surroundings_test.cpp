// What lies around a store: a network file system, a container's limits, and moves of its folder.

#include <map>
#include <set>

#include "codec/bytes.hpp"
#include "core/machine.hpp"
#include "support/catch.hpp"
#include "support/intercepting_file_system.hpp"
#include "support/scenario.hpp"

namespace ckptdb::test {
namespace {

/// One machine's NFS client. A name that it has missed stays missing until it opens the folder, or
/// makes the name itself.
class NfsClient : public engine::FileSystem {
 public:
  int open(const char* path, int flags) override {
    const bool creates = (flags & O_CREAT) != 0;
    const int descriptor = look_up(path, creates, [&] { return FileSystem::open(path, flags); });
    if (descriptor >= 0) {
      std::erase_if(missed_, [&](const fs::path& name) { return name.parent_path() == path; });
    }
    return descriptor;
  }
  int examine(const char* path, struct stat& status) override {
    return look_up(path, false, [&] { return FileSystem::examine(path, status); });
  }
  int rename(const char* from, const char* to, unsigned flags) override {
    errno = EINVAL;  // NFS has no flags.
    return flags != 0 ? -1 : look_up(to, true, [&] { return FileSystem::rename(from, to, flags); });
  }
  int make_folder(const char* path) override {
    return look_up(path, true, [&] { return FileSystem::make_folder(path); });
  }

  /// Runs `work` on this machine.
  template <typename Work>
  auto run(const Work& work) {
    const engine::ScopedFileSystem installed(*this);
    return work();
  }

  int stale_misses = 0;

 private:
  int look_up(const fs::path& path, bool creates, const std::function<int()>& call) {
    if (creates) {
      missed_.erase(path);
    }
    for (fs::path part = path; part.has_relative_path(); part = part.parent_path()) {
      if (missed_.contains(part)) {
        stale_misses += fs::exists(part) ? 1 : 0;
        errno = ENOENT;
        return -1;
      }
    }
    const int result = call();
    if (result < 0 && errno == ENOENT) {
      missed_.insert(path);
      errno = ENOENT;
    }
    return result;
  }

  std::set<fs::path> missed_;
};

TEST_CASE("on NFS, a name that a follower or a rank has missed before is no loss") {
  const Scratch scratch;
  const fs::path path = scratch / "runs/store";
  NfsClient client;
  CHECK(client.run([&] { return error_of([&] { (void)Store::open(path); }); }));
  const Store trainer = open_to_append(path, 1);
  const Store follower = client.run([&] { return Store::open(path, {.threads = 1}); });
  const Store second_writer = client.run([&] { return open_to_append(path, 1); });

  for (std::int64_t step = 1; step <= 9; step += 3) {
    const auto known = static_cast<SnapshotId>(step - 1);
    client.run([&] { CHECK(!follower.wait(known, {.timeout = std::chrono::seconds(0)})); });
    save_step(trainer, step);
    client.run([&] { CHECK(holds(follower.snapshot(*follower.wait(known)), blobs_at(step))); });

    // A writer that has died before it wrote the index leaves only its manifest to tell.
    const Bytes index = read_file(path / "index.mdb");
    save_step(trainer, step + 1);
    overwrite_file(path / "index.mdb", index);
    client.run([&] { CHECK(save_step(second_writer, step + 2).id == known + 3); });
    trainer.prune({.keep_last = 2});
  }

  const Bytes bytes = random_bytes(2 * kPage, 1);
  const TensorPart part{"w", {0}, tensor_over(bytes)};
  for (const bool is_shared : {false, true}) {
    client.run([&] { (void)follower.snapshots(); });
    trainer.save(Dict{{"w", tensor_over(is_shared ? bytes : random_bytes(9, 1))}});
    JointCommit commit = trainer.begin_commit();
    const Bytes receipt = client.run([&] {
      return follower.write_part(commit.ticket(), {&part, 1});
    });
    const Value outline = Dict{{"w", TensorInfo{.name = "w", .shape = {bytes.size()}}}};
    CHECK((commit.publish(outline, {&receipt, 1}).bytes_written < kPage) == is_shared);
  }
  client.run([&] { CHECK(follower.verify().ok()); });
  CHECK(client.stale_misses > 5);
}

engine::ControlGroups groups_with(const std::map<std::string, std::string>& files,
                                  const Scratch& root) {
  for (const auto& [name, text] : files) {
    fs::create_directories((root / name).parent_path());
    overwrite_file(root / name, engine::bytes_of(text));
  }
  return engine::ControlGroups(root.path());
}

TEST_CASE("the tightest limit of any control group above the process counts") {
  const Scratch root;
  SECTION("version 2") {
    const auto groups =
        groups_with({{"proc/self/cgroup", "0::/pods/pod/job\n"},
                     {"proc/self/mountinfo",
                      "1 0 8:1 / / rw - ext4 /dev/a rw\n"
                      "2 1 0:2 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw,nsdelegate\n"},
                     {"sys/fs/cgroup/cpuset.cpus.effective", "0-7,16,32-39\n"},
                     {"sys/fs/cgroup/pods/pod/cpu.max", "250000 100000\n"},
                     {"sys/fs/cgroup/pods/pod/memory.max", "8000\n"},
                     {"sys/fs/cgroup/pods/pod/memory.stat", "anon 3000\nfile 4000\nshmem 500\n"},
                     {"sys/fs/cgroup/pods/pod/job/cpu.max", "max 100000\n"},
                     {"sys/fs/cgroup/pods/pod/job/memory.max", "max\n"},
                     {"sys/fs/cgroup/pods/other/memory.max", "1\n"}},
                    root);
    CHECK((groups.cores() == 3 && groups.memory() == 8000 && groups.free_memory() == 4500));
  }
  SECTION("version 1, in a container that sees only its own group") {
    const auto groups =
        groups_with({{"proc/self/cgroup",
                      "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n2:cpuset:/docker/a\n0::/\n"},
                     {"proc/self/mountinfo",
                      "2 1 0:2 /docker/a /cg/memory ro - cgroup cgroup rw,memory\n"
                      "3 1 0:3 /docker/a /cg/cpu ro - cgroup cgroup rw,cpu,cpuacct\n"
                      "4 1 0:4 /docker/a /cg/set ro - cgroup cgroup rw,cpuset\n"},
                     {"cg/memory/memory.limit_in_bytes", "9000\n"},
                     {"cg/memory/memory.stat", "rss 1\ntotal_rss 2000\ntotal_shmem 0\n"},
                     {"cg/cpu/cpu.cfs_quota_us", "-1\n"},
                     {"cg/cpu/cpu.cfs_period_us", "100000\n"},
                     {"cg/set/cpuset.effective_cpus", "0-3,9\n"}},
                    root);
    CHECK((groups.cores() == 5 && groups.memory() == 9000 && groups.free_memory() == 7000));
  }
  SECTION("none") {
    const auto groups = groups_with({}, root);
    CHECK((groups.cores() == UINT64_MAX && groups.free_memory() == UINT64_MAX));
  }
}

TEST_CASE("an open snapshot follows its store, even in the middle of a read") {
  const Scratch scratch;
  fs::create_directory(scratch / "first");
  fs::create_directory_symlink("first", scratch / "current");
  const Store store = open_to_append(scratch / "current", 1);
  save_step(store, 1);
  save_step(store, 2);
  const Snapshot snapshot = store.snapshot();
  if (GENERATE(false, true)) {
    save_step(store, 3);
    store.delete_snapshot(2);
  }
  fs::path place = scratch / "first";
  {
    int moves = 0;
    const InterceptingFileSystem kernel([&](Call call) {
      if (call == Call::Read) {
        const fs::path next = scratch / std::to_string(++moves);
        fs::rename(std::exchange(place, next), next);
      }
      return 0;
    });
    CHECK(holds(snapshot, blobs_at(2)));
  }
  fs::remove(scratch / "current");
  save_step(open_to_append(scratch / "second"), 7);
  fs::create_directory_symlink("second", scratch / "current");

  CHECK(same_bytes(snapshot.map("table").bytes(), blobs_at(2).at("table")));
  CHECK(snapshot.diff(1).changed == std::vector<std::string>{"values", "w"});
  snapshot.link_to(scratch / "linked");
  CHECK(holds(Store::open(scratch / "linked").snapshot(), blobs_at(2)));
}

TEST_CASE("a save whose path comes to lead to a copy commits nothing there") {
  const Scratch scratch;
  save_step(open_to_append(scratch / "first"), 1);
  copy_store(scratch / "first", scratch / "second");
  fs::create_directory_symlink("first", scratch / "current");
  const Progress switch_over = [&](std::uint64_t /*done*/, std::uint64_t /*total*/) {
    fs::remove(scratch / "current");
    fs::create_directory_symlink("second", scratch / "current");
  };
  CHECK(fails(ErrorCode::Conflict, "moved or replaced", [&] {
    save_step(open_to_append(scratch / "current"), 2, {.progress = switch_over});
  }));
  CHECK(holds(Store::open(scratch / "second").snapshot(), blobs_at(1)));
}

}  // namespace
}  // namespace ckptdb::test
