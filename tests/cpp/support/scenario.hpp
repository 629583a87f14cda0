#pragma once

#include <functional>
#include <string>
#include <vector>

#include "support/helpers.hpp"

// One life of a store, which the tests of power loss and of failing calls both go through.
// A new operation that writes needs only a step here.
namespace ckptdb::test {

struct Step {
  std::string name;
  std::function<void(const fs::path&)> run;
  /// Brings about the trouble that `run` has to deal with. It acknowledges no change.
  std::function<void(const fs::path&)> prepare = [](const fs::path&) {};
  /// A save that `prepare` let fail, and that a crash may yet bring back.
  std::function<void(const fs::path&)> in_doubt{};
  /// Run again after a crash, it must finish its work.
  bool can_resume = false;
};

[[nodiscard]] const std::vector<Step>& scenario();

/// What the state holds at a training step: parts that never, sometimes, slightly and wholly
/// change.
[[nodiscard]] Blobs blobs_at(std::int64_t step);
SnapshotInfo save_step(const Store& store, std::int64_t step, SaveOptions options = {});
/// The same state, made from the branch's head in place.
SnapshotInfo edit_to_step(const Store& store, std::int64_t step,
                          const std::string& branch = "main");

inline constexpr std::string_view kNeedsRepair = "needs repair";

/// The history and refs as text, having read every tensor and compared it with blobs_at(). No
/// store reads as an empty one.
[[nodiscard]] std::string observe(const fs::path& path);

/// What is wrong, if the store cannot be opened to append, verified, saved to and tidied.
[[nodiscard]] std::string trouble_carrying_on(const fs::path& path);

/// The files that no snapshot needs.
[[nodiscard]] std::vector<fs::path> garbage_in(const fs::path& path);

void copy_store(const fs::path& from, const fs::path& to);

}  // namespace ckptdb::test
