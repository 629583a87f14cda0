// log and ls

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

#include "ckptdb/ckptdb.hpp"
#include "commands.hpp"
#include "json.hpp"
#include "text.hpp"

namespace ckptdb::cli {
namespace {

constexpr auto kRight = Table::Align::Right;

template <typename T>
std::string or_dash(const std::optional<T>& number) {
  return number ? std::to_string(*number) : "-";
}

std::uint64_t size_of(const TensorInfo& tensor) { return byte_size(tensor.dtype, tensor.shape); }

void print_contents_as_json(const Snapshot& snapshot) {
  Json tensors = Json::array();
  for (const std::string& name : snapshot.names()) {
    const TensorInfo& tensor = snapshot.tensor(name);
    tensors.push_back({{"name", name},
                       {"dtype", dtype_name(tensor.dtype)},
                       {"shape", tensor.shape},
                       {"bytes", size_of(tensor)},
                       {"tied_to", tensor.tied_to == name ? Json() : Json(tensor.tied_to)},
                       {"attributes", json_of(tensor.attributes)}});
  }
  Json attachments = Json::array();
  for (const std::string& name : snapshot.attachments()) {
    attachments.push_back({{"name", name}, {"bytes", snapshot.attachment_size(name)}});
  }
  print_json(
      {{"snapshot", snapshot.info().id}, {"tensors", tensors}, {"attachments", attachments}});
}

void print_contents(const Snapshot& snapshot) {
  Table table({{"NAME"}, {"DTYPE"}, {"SHAPE"}, {"SIZE", kRight}, {""}});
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
  const Store store = Store::open(arguments.store);
  const auto snapshots = store.snapshots(arguments.branch);
  if (arguments.json) {
    Json list = Json::array();
    for (const SnapshotInfo& info : snapshots) {
      list.push_back(json_of(info));
    }
    print_json(list);
    return 0;
  }
  std::map<SnapshotId, std::vector<std::string>> refs;
  for (const auto& [branch, head] : store.branches()) {
    refs[head].push_back(branch);
  }
  Table table({{"ID", kRight},
               {"PARENT", kRight},
               {"BRANCH"},
               {"STEP", kRight},
               {"TIME"},
               {"WRITTEN", kRight},
               {"REFS"},
               {"PROPERTIES"}});
  for (const SnapshotInfo& info : snapshots) {
    for (const std::string& tag : info.tags) {
      refs[info.id].push_back("tag:" + tag);
    }
    table.add({std::to_string(info.id), or_dash(info.parent), info.branch, or_dash(info.step),
               readable_time(info), readable_size(info.bytes_written),
               fmt::format("{}", fmt::join(refs[info.id], ", ")),
               readable_properties(info.properties)});
  }
  table.print();
  return 0;
}

int run_ls(const Arguments& arguments) {
  const Snapshot snapshot = Store::open(arguments.store).snapshot(arguments.at);
  if (arguments.json) {
    print_contents_as_json(snapshot);
  } else {
    print_contents(snapshot);
  }
  return 0;
}

}  // namespace ckptdb::cli
