#include "ckptdb/snapshot.hpp"

#include <array>

#include "core/fail.hpp"
#include "core/names.hpp"
#include "maintain/linked_store.hpp"
#include "read/diff.hpp"
#include "read/load_into.hpp"
#include "read/mapping.hpp"
#include "read/overlap.hpp"
#include "read/read_plan.hpp"
#include "read/tensor_changes.hpp"

namespace ckptdb {
namespace {

std::vector<std::string> names_in(const engine::TensorTable& table) {
  std::vector<std::string> names;
  for (const engine::TensorRecord* record : table.all()) {
    names.push_back(record->info.name);
  }
  return names;
}

}  // namespace

Snapshot::Snapshot(engine::Pin pinned)
    : pinned_(std::move(pinned)), tree_(std::make_shared<const engine::SnapshotTree>()) {}

const SnapshotInfo& Snapshot::info() const noexcept { return pinned_->info(); }

std::vector<std::string> Snapshot::names() const { return names_in(pinned_->manifest().tensors()); }

const TensorInfo& Snapshot::tensor(std::string_view name) const {
  return pinned_->tensor(name).info;
}

Value Snapshot::tree(const Selection& selection) const {
  return engine::with_context([&] { return fmt::format("snapshot {}", info().id); },
                              [&] { return tree_->select(*pinned_, selection); });
}

void Snapshot::read(std::span<const ReadRequest> requests, const Progress& progress) const {
  engine::ReadPlan plan(*pinned_);
  std::vector<engine::FilledTensor> whole;
  for (const ReadRequest& request : requests) {
    const engine::TensorRecord& holder = pinned_->holder_of(request.name);
    plan.add(holder, request.slice, request.into);
    if (request.slice.empty()) {
      whole.push_back({&holder, &request.into});
    }
  }
  plan.run(progress);
  engine::check_overlaps(*pinned_, whole);
}

void Snapshot::read(std::string_view name, const Slice& slice, std::span<std::byte> out) const {
  const TensorInfo& stored = tensor(name);
  const Tensor into = engine::with_context(
      [&] { return pinned_->describe(name); },
      [&] {
        return Tensor::view(stored.dtype,
                            engine::shape_of(engine::complete_slice(slice, stored.shape)), out);
      });
  read(std::array{ReadRequest{stored.name, into, slice}});
}

void Snapshot::check(std::span<const CheckRequest> requests, const Progress& progress) const {
  engine::ReadPlan plan(*pinned_);
  for (const CheckRequest& request : requests) {
    engine::with_context(
        [&] { return pinned_->describe(request.name); },
        [&] { plan.add_check(pinned_->holder_of(request.name), request.slice, request.mapped); });
  }
  plan.check_recorded_damage();
  plan.run(progress);
}

void Snapshot::check(const Progress& progress) const {
  (void)pinned_->manifest().read_encoded_tree();
  engine::ReadPlan plan(*pinned_);
  for (const engine::TensorRecord* record : pinned_->manifest().records()) {
    plan.add_check(*record);
  }
  plan.check_recorded_damage();
  plan.run(progress);
}

void Snapshot::stream(std::string_view name, const Sink& sink) const {
  engine::stream_tensor(*pinned_, pinned_->holder_of(name), sink);
}

LoadStatus Snapshot::load_into(const Value& state, const LoadIntoOptions& options) const {
  const auto since =
      options.since ? engine::try_pin_earlier(pinned_->located_store(), *options.since) : nullptr;
  return engine::load_into(*pinned_, state, since.get(), options);
}

LoadStatus Snapshot::load_into(const Value& state, const Snapshot& since,
                               const LoadIntoOptions& options) const {
  return engine::load_into(*pinned_, state, since.pinned_.get(), options);
}

void Snapshot::update(std::span<const ReadRequest> requests, const Snapshot& since,
                      const UpdateOptions& options) const {
  engine::update(*pinned_, requests, *since.pinned_, options);
}

std::vector<TensorChange> Snapshot::changes(const Snapshot& since,
                                            const ChangesOptions& options) const {
  return engine::find_changes(*pinned_, since.pinned_.get(), options);
}

std::vector<TensorChange> Snapshot::changes(const Ref& since, const ChangesOptions& options) const {
  const engine::Pin earlier = engine::try_pin_earlier(pinned_->located_store(), since);
  return engine::find_changes(*pinned_, earlier.get(), options);
}

SnapshotDiff Snapshot::diff(const Snapshot& other) const {
  return engine::diff(*pinned_, *other.pinned_);
}

SnapshotDiff Snapshot::diff(const Ref& other) const {
  return engine::diff(*pinned_, *engine::PinnedSnapshot::open(pinned_->located_store(), other));
}

bool Snapshot::hold_the_same(std::string_view name, std::string_view other) const {
  return engine::hold_the_same(*pinned_, name, *pinned_, other);
}

std::vector<Mapping> Snapshot::map_all(std::span<const std::string> names,
                                       const MapOptions& options) const {
  std::vector<Mapping> mappings;
  for (auto& tensor : engine::map_tensors(pinned_, names, options)) {
    mappings.push_back(Mapping(std::move(tensor)));
  }
  return mappings;
}

Mapping Snapshot::map(std::string_view name, const MapOptions& options) const {
  return map_all(std::array{std::string(name)}, options).front();
}

std::vector<std::string> Snapshot::attachments() const {
  auto names = names_in(pinned_->manifest().attachments());
  // Callers make paths of these names, and the manifest may come from anywhere.
  for (const std::string& name : names) {
    if (!engine::is_attachment_name(name)) {
      engine::fail(ErrorCode::Corruption, "{} is not a safe name", pinned_->describe(name));
    }
  }
  return names;
}

Bytes Snapshot::attachment(std::string_view name) const {
  Bytes bytes;
  stream_attachment(name, [&](std::span<const std::byte> piece) {
    bytes.insert(bytes.end(), piece.begin(), piece.end());
  });
  return bytes;
}

std::uint64_t Snapshot::attachment_size(std::string_view name) const {
  return pinned_->attachment(name).info.shape[0];
}

void Snapshot::stream_attachment(std::string_view name, const Sink& sink) const {
  engine::stream_tensor(*pinned_, pinned_->attachment(name), sink);
}

void Snapshot::link_to(const std::filesystem::path& folder) const {
  engine::link_snapshot(*pinned_, folder);
}

}  // namespace ckptdb
