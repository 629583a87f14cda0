#include "write/save.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "core/fail.hpp"
#include "core/names.hpp"
#include "core/shape.hpp"
#include "format/properties.hpp"
#include "read/read_plan.hpp"

namespace ckptdb::engine {
namespace {

/// Whether one of `files` has this name, lies below it, or has the name of a folder above it.
bool is_displaced(const std::string& name, const Attachments& files) {
  for (Path path = name; path.has_relative_path(); path = path.parent_path()) {
    if (files.contains(path.native())) {
      return true;
    }
  }
  const auto below = files.lower_bound(name + "/");
  return below != files.end() && below->first.starts_with(name + "/");
}

/// The parent's attachments that are intact, and that the options neither drop nor replace.
std::vector<TensorRecord> attachments_to_carry(const Parent& parent, const SaveOptions& options) {
  std::vector<const TensorRecord*> records;
  if (parent.snapshot && !(options.attachments && options.attachments->empty())) {
    succeeds_undamaged([&] { records = parent.snapshot->manifest().attachments().all(); });
  }
  std::vector<TensorRecord> carried;
  for (const TensorRecord* record : records) {
    const std::string& name = record->info.name;
    const auto check = [&] {
      ReadPlan plan(*parent.snapshot);
      plan.add_check(parent.snapshot->attachment(name));
      plan.run({});
    };
    if (!matches_any(options.drop_attachments, name) &&
        !(options.attachments && is_displaced(name, *options.attachments)) &&
        succeeds_undamaged(check)) {
      check_attachment_name(name);
      carried.push_back(*record);
    }
  }
  return carried;
}

std::vector<NamedTensor> list_attachments(const Attachments& attachments) {
  std::vector<NamedTensor> files;
  for (const auto& [name, file] : attachments) {
    check_attachment_name(name);
    if (file.dtype != DType::UInt8 || file.shape.size() != 1) {
      fail(ErrorCode::InvalidArgument, "the attachment {} is {}, not a string of bytes",
           quote(name), describe_type(file.dtype, file.shape));
    }
    if (const auto below = attachments.lower_bound(name + "/");
        below != attachments.end() && below->first.starts_with(name + "/")) {
      fail(ErrorCode::InvalidArgument, "the attachment {} cannot also be a folder", quote(name));
    }
    files.push_back({name, &file, files.size()});
  }
  return files;
}

}  // namespace

void check_options(const SaveOptions& options) {
  check_ref_name(options.branch);
  if (options.tag) {
    check_ref_name(*options.tag);
  }
  check_properties(options.properties);
}

TensorSources::TensorSources(std::span<TensorToSave> tensors, const Staged* staged)
    : staged_(staged) {
  if (staged == nullptr) {
    hash_on_devices(tensors);
  }
}

PageSource& TensorSources::of(const TensorToSave& tensor) {
  return staged_ != nullptr ? staged_->source : in_memory_.emplace_back(tensor);
}

Save::Save(Value state, SaveOptions options, WrittenElsewhere elsewhere)
    : state_(std::move(state)),
      options_(std::move(options)),
      elsewhere_(std::move(elsewhere)),
      tensors_(table_of(list_tensors(state_))),
      tree_(tensors_.encode_tree_of(state_)) {
  check_options(options_);
  if (options_.attachments) {
    attachments_ = table_of(list_attachments(*options_.attachments));
  }
}

/// Also notes the tensors that this save has to write.
TensorTableBuilder Save::table_of(const std::vector<NamedTensor>& tensors) {
  TensorTableBuilder table(tensors.size());
  for (const auto& [name, tensor, holder] : tensors) {
    TensorRecord& record = table.add(tensor, {name, tensors[holder].name, tensor->dtype,
                                              tensor->shape, tensor->kind, tensor->attributes});
    if (auto written = elsewhere_.boxes.extract(tensor)) {
      record.boxes = std::move(written.mapped());
    } else if (!record.is_tied() && byte_size(tensor->dtype, tensor->shape) > 0) {
      record.boxes.push_back(make_box(tensor->dtype, Shape(tensor->shape.size()), tensor->shape));
      to_save_.push_back({&record, tensor});
    }
  }
  return table;
}

Pin Save::run(const OpenStore& store, const Staged* staged) {
  return run(Parent::pin_and_lease(store, options_), staged);
}

Pin Save::run(const Parent& parent, const Staged* staged) {
  Lease& lease = *parent.lease;
  std::vector<TableJob> jobs;
  TensorSources sources(to_save_, staged);
  for (const TensorToSave& each : to_save_) {
    add_jobs(jobs, *each.record, each.box(), sources.of(each));
  }
  std::vector<TensorRecord> attachments = attachments_to_carry(parent, options_);
  StoredSource in_parent;
  for (TensorRecord& record : attachments) {
    for (Box& box : record.boxes) {
      add_jobs(jobs, record, box, in_parent);
    }
  }

  const ScrubTurns turns{parent.scrub_turn, 1};
  const ParentPages shareable =
      jobs.empty()
          ? ParentPages()
          : parent.pages_for(options_, turns,
                             {.to_vacate = staged != nullptr ? &staged->to_vacate : nullptr});
  WrittenTables written =
      write_tables(jobs, lease,
                   {shareable, options_.progress, options_.encoding,
                    options_.full ? Duplicates::None : Duplicates::Tables, turns});
  written.add(elsewhere_.written);
  if (staged != nullptr) {
    staged->before_publishing();
  }

  std::ranges::copy(attachments_.sorted(), std::back_inserter(attachments));
  std::ranges::sort(attachments, {},
                    [](const TensorRecord& each) { return std::string_view(each.info.name); });
  ManifestBody body =
      encode_manifest_body(tree_, tensors_.sorted(), attachments, written.needs, elsewhere_.parts);
  Commit draft = commit_for(options_, parent.id, std::move(body), written.bytes);
  draft.effects.scrub_turn = parent.scrub_turn;
  Pin saved = commit(lease, std::move(draft));
  if (options_.once_durable) {
    options_.once_durable(saved->info());
  }
  return saved;
}

Commit commit_for(const SaveOptions& options, std::optional<SnapshotId> parent, ManifestBody body,
                  std::uint64_t segment_bytes) {
  Commit draft{{.parent = parent,
                .branch = options.branch,
                .step = options.step,
                .time = std::chrono::system_clock::now(),
                .properties = options.properties},
               {},
               std::move(body),
               segment_bytes};
  if (options.tag) {
    draft.info.tags = {*options.tag};
  }
  draft.revise = [&options](const History& history, Commit& revised) {
    if (const auto head = check_refs(history, options); head && !options.parent) {
      revised.info.parent = head;
    }
  };
  return draft;
}

}  // namespace ckptdb::engine
