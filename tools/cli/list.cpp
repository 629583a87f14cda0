// log and ls

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "ckptdb/ckptdb.hpp"
#include "commands.hpp"
#include "json.hpp"
#include "measure.hpp"
#include "refs.hpp"
#include "text.hpp"

namespace ckptdb::cli {
namespace {

void print_contents_as_json(const Snapshot& snapshot) {
  Json::Array tensors;
  for (const std::string& name : snapshot.names()) {
    tensors.push_back(json_of(snapshot.tensor(name)));
  }
  Json::Array attachments;
  for (const std::string& name : snapshot.attachments()) {
    attachments.push_back({{"name", name}, {"bytes", snapshot.attachment_size(name)}});
  }
  print_json(
      {{"snapshot", snapshot.info().id}, {"tensors", tensors}, {"attachments", attachments}});
}

void print_contents(const Snapshot& snapshot) {
  Table table({{"NAME"}, {"DTYPE"}, {"SHAPE"}, {"SIZE", Table::kRight}, {""}});
  const auto names = snapshot.names();
  std::uint64_t total = 0;
  for (const std::string& name : names) {
    const TensorInfo& tensor = snapshot.tensor(name);
    const bool is_tied = tensor.tied_to != name;
    total += is_tied ? 0 : size_of(tensor);
    table.add({name, std::string(dtype_name(tensor.dtype)),
               fmt::format("[{}]", fmt::join(tensor.shape, ", ")), readable_size(size_of(tensor)),
               is_tied ? "tied to " + tensor.tied_to : ""});
  }
  const auto attachments = snapshot.attachments();
  for (const std::string& name : attachments) {
    total += snapshot.attachment_size(name);
    table.add({name, "attachment", "", readable_size(snapshot.attachment_size(name)), ""});
  }
  table.print();
  fmt::print("snapshot {}: {}, {}, {}\n", snapshot.info().id, counted(names.size(), "tensor"),
             counted(attachments.size(), "attachment"), readable_size(total));
}

}  // namespace

int run_log(const Arguments& arguments) {
  const Store store = arguments.open();
  auto snapshots = store.snapshots(arguments.branch);
  const std::size_t shown = std::min(snapshots.size(), arguments.count.value_or(snapshots.size()));
  snapshots.erase(snapshots.begin(), snapshots.end() - static_cast<std::ptrdiff_t>(shown));
  if (arguments.json) {
    Json::Array list;
    for (const SnapshotInfo& info : snapshots) {
      list.push_back(json_of(info));
    }
    print_json(list);
    return 0;
  }
  const auto heads = store.branches();
  Table table({{"ID", Table::kRight},
               {"PARENT", Table::kRight},
               {"BRANCH"},
               {"STEP", Table::kRight},
               {"TIME"},
               {"WRITTEN", Table::kRight},
               {"REFS"},
               {"PROPERTIES"}});
  for (const SnapshotInfo& info : snapshots) {
    table.add({std::to_string(info.id), or_dash(info.parent), info.branch, or_dash(info.step),
               readable_time(info), readable_size(info.bytes_written), readable_refs(info, heads),
               readable_properties(info.properties)});
  }
  table.print();
  return 0;
}

int run_ls(const Arguments& arguments) {
  const Snapshot snapshot = snapshot_at(arguments.open(), arguments.at);
  if (arguments.json) {
    print_contents_as_json(snapshot);
  } else {
    print_contents(snapshot);
  }
  return 0;
}

}  // namespace ckptdb::cli
