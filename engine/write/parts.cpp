#include "write/parts.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "core/fail.hpp"
#include "core/tree.hpp"
#include "write/joint_commit.hpp"
#include "write/staging_source.hpp"

namespace ckptdb::engine {
namespace {

std::optional<PinnedSnapshot> open_parent(const OpenStore& store, const Ticket& ticket) {
  auto file = ticket.parent
                  ? store.history->try_open_manifest(store, *ticket.parent, ManifestUse::Parent)
                  : nullptr;
  if (!file) {
    return std::nullopt;
  }
  return std::make_optional<PinnedSnapshot>(store, SnapshotInfo{.id = ticket.parent->snapshot},
                                            ticket.parent->generation, std::move(file));
}

}  // namespace

Parts::Parts(std::vector<TensorPart> parts) : parts_(std::move(parts)) {
  records_.reserve(parts_.size());
  for (const auto& [name, offset, data] : parts_) {
    (void)list_tensors(Dict{{name, data}});  // Refuses one that is malformed.
    if (offset.size() != data.shape.size()) {
      fail(ErrorCode::InvalidArgument, "a part of {} has {} dimensions, and its offset has {}",
           quote(name), data.shape.size(), offset.size());
    }
    TensorRecord& record = records_.emplace_back(TensorRecord{{.name = name, .dtype = data.dtype}});
    if (byte_size(data.dtype, data.shape) > 0) {
      record.boxes.push_back(make_box(data.dtype, offset, data.shape));
      to_save_.push_back({&record, &data});
    }
  }
}

PartNames Parts::names() const {
  PartNames names(parts_.size());
  std::ranges::transform(parts_, names.begin(), &TensorPart::name);
  return names;
}

std::vector<Bytes> Parts::digests(std::span<const std::size_t> positions, unsigned threads) {
  std::vector<TensorToSave*> wanted;
  for (const std::size_t at : positions) {
    const auto found =
        std::ranges::lower_bound(to_save_, &records_.at(at), {}, &TensorToSave::record);
    wanted.push_back(records_[at].boxes.empty() ? nullptr : &*found);
  }
  std::vector<TensorToSave*> with_bytes = wanted;
  std::erase(with_bytes, nullptr);
  const std::set<const TensorToSave*> compared(wanted.begin(), wanted.end());
  hash_on_devices(to_save_, [&](const TensorToSave& each) { return compared.contains(&each); });
  hash_on_host(with_bytes, threads);

  std::vector<Bytes> digests;
  for (const TensorToSave* each : wanted) {
    ByteWriter hashes;
    for (const PageDigest& page : each != nullptr ? each->digests : std::span<const PageDigest>()) {
      hashes.fixed(page.hash);
    }
    ByteWriter digest;
    digest.fixed(hash_of(hashes.bytes()));
    digests.push_back(digest.take());
  }
  return digests;
}

void Parts::check_count(const PartNames& names) const {
  if (names.size() != parts_.size()) {
    fail(ErrorCode::InvalidArgument, "{} parts cannot have {} names", parts_.size(), names.size());
  }
}

std::vector<bool> Parts::rename(const PartNames& names) {
  check_count(names);
  std::vector<bool> is_named;
  for (const TensorToSave& each : to_save_) {
    const auto& name = names[static_cast<std::size_t>(each.record - records_.data())];
    each.record->info.name = name.value_or(each.record->info.name);
    is_named.push_back(name.has_value());
  }
  return is_named;
}

Bytes Parts::write(const OpenStore& store, ByteView encoded_ticket, const PartNames& names,
                   const Progress& progress, const Staged* staged) {
  check_count(names);
  const Ticket ticket = Ticket::decode(encoded_ticket);
  if (ticket.store != store.uuid) {
    fail(ErrorCode::InvalidArgument,
         "the commit was begun in another store than {}; all of its writers need the same folder "
         "or URL",
         quote(store.layout.root().native()));
  }
  // The receipt has records of its own, since a capture may still be reading the names in ours.
  Receipt receipt{ticket.lease};
  receipt.parts.reserve(to_save_.size());
  TensorSources sources(to_save_, staged);
  std::vector<const Box*> boxes;
  std::vector<TableJob> jobs;
  PartKey key;
  for (const TensorToSave& each : to_save_) {
    if (const auto& name = names[static_cast<std::size_t>(each.record - records_.data())]) {
      receipt.parts.push_back({{.name = *name, .dtype = each.tensor->dtype}});
      add_jobs(jobs, receipt.parts.back(), each.box(), sources.of(each));
      boxes.push_back(&each.box());
      key.add(*name, each.box());
    }
  }
  Lease lease(store, ticket.lease);
  const auto parent = open_parent(store, ticket);
  const Sharing sharing{staged != nullptr ? &staged->to_vacate : nullptr, key, &ticket.lost};
  const ParentPages shareable = parent ? ParentPages(*parent, {}, sharing) : ParentPages();
  receipt.written = write_tables(jobs, lease,
                                 {shareable,
                                  progress,
                                  ticket.encoding,
                                  ticket.full ? Duplicates::None : Duplicates::Tables,
                                  {ticket.scrub_turn, 1}});
  if (staged != nullptr) {
    staged->before_publishing();
  }
  for (std::size_t at = 0; at < boxes.size(); ++at) {
    receipt.parts[at].boxes = {*boxes[at]};
  }
  lease.keep_segments();
  return receipt.encode();
}

namespace {

/// The parent that the ticket is likely to name. Whatever is wrong, the coordinator will report it.
Parent guess_parent(const OpenStore& store, const SaveOptions& options) {
  Parent parent;
  try_to([&] { parent = Parent::pin_for_part(store, options); });
  return parent;
}

class PartsInStaging final : public StagedParts {
 public:
  PartsInStaging(std::shared_ptr<const OpenStore> store, std::shared_ptr<StagingPool> pool,
                 std::vector<TensorPart> parts, const SaveOptions& options)
      : store_(std::move(store)),
        options_{.branch = options.branch,
                 .parent = options.parent,
                 .encoding = options.encoding,
                 .full = options.full},
        parts_(std::move(parts)),
        staging_(*store_, options_, parts_.tensors(),
                 {guess_parent(*store_, options_), std::move(pool)}) {}

  std::vector<Bytes> digests(std::span<const std::size_t> positions) override {
    return parts_.digests(positions, store_->options.threads);
  }

  void capture(const PartNames& names, const AsyncOptions& async) override {
    try {
      staging_.capture({}, async, parts_.rename(names));
    } catch (...) {
      staging_.abandon();
      throw;
    }
  }

  void wait_to_start() override { staging_.wait_to_start(); }

  Bytes write(ByteView ticket, const PartNames& names) override {
    staging_.wait_to_start();
    const Staged staged{staging_, staging_.vacated(), [&] { staging_.wait_for_confirmation(); }};
    Bytes receipt = parts_.write(*store_, ticket, names, {}, &staged);
    staging_.release_reference();
    return receipt;
  }

  void finish() override { staging_.finish(); }

 private:
  std::shared_ptr<const OpenStore> store_;
  SaveOptions options_;
  Parts parts_;
  StagingSource staging_;
};

}  // namespace

std::unique_ptr<StagedParts> stage_parts(std::shared_ptr<const OpenStore> store,
                                         std::shared_ptr<StagingPool> pool,
                                         std::vector<TensorPart> parts,
                                         const SaveOptions& options) {
  return std::make_unique<PartsInStaging>(std::move(store), std::move(pool), std::move(parts),
                                          options);
}

}  // namespace ckptdb::engine
