#include <fmt/format.h>

#include <map>

#include "ckptdb/ckptdb.hpp"
#include "commands.hpp"
#include "json.hpp"
#include "progress_bar.hpp"
#include "refs.hpp"
#include "text.hpp"

namespace ckptdb::cli {
namespace {

Usage usage_with_progress(const Store& store, const Arguments& arguments) {
  ProgressBar bar("counting");
  return store.usage(
      {arguments.only ? std::optional(resolve(store, *arguments.only)) : std::nullopt,
       bar.callback()});
}

PartUsage total_of(const Usage& usage) {
  PartUsage total{"total"};
  for (const PartUsage& kind : usage.kinds) {
    total.logical += kind.logical;
    total.stored += kind.stored;
  }
  return total;
}

Json json_of_part(const PartUsage& part) {
  return {{"logical", part.logical}, {"stored", part.stored}};
}

Json json_of_parts(const std::vector<PartUsage>& parts) {
  Json::Object object;
  for (const PartUsage& part : parts) {
    object[part.name] = json_of_part(part);
  }
  return object;
}

void print_snapshots(const Store& store, const Usage& usage) {
  std::map<SnapshotId, SnapshotInfo> infos;
  for (SnapshotInfo& info : store.snapshots()) {
    infos[info.id] = std::move(info);
  }
  const auto heads = store.branches();
  Table table({{"ID", Table::kRight},
               {"STEP", Table::kRight},
               {"LOGICAL", Table::kRight},
               {"NEEDS", Table::kRight},
               {"ADDS", Table::kRight},
               {"FREES", Table::kRight},
               {"REFS"}});
  for (const SnapshotUsage& each : usage.snapshots) {
    table.add({std::to_string(each.id), or_dash(infos[each.id].step), readable_size(each.logical),
               readable_size(each.stored), readable_size(each.added), readable_size(each.freed),
               readable_refs(infos[each.id], heads)});
  }
  table.print();
}

void print_parts(const std::string& title, const std::vector<PartUsage>& parts) {
  Table table(
      {{title}, {"LOGICAL", Table::kRight}, {"STORED", Table::kRight}, {"RATIO", Table::kRight}});
  for (const auto& [name, logical, stored] : parts) {
    if (logical > 0 || stored > 0) {
      table.add({name, logical > 0 ? readable_size(logical) : "-", readable_size(stored),
                 logical > 0 ? readable_share(stored, logical) : "-"});
    }
  }
  fmt::print("\n");
  table.print();
}

}  // namespace

int run_du(const Arguments& arguments) {
  const Store store = arguments.open();
  Usage usage = usage_with_progress(store, arguments);
  const PartUsage total = total_of(usage);
  if (arguments.json) {
    Json::Array snapshots;
    for (const SnapshotUsage& each : usage.snapshots) {
      snapshots.push_back(json_of(each));
    }
    print_json({{"logical", total.logical},
                {"stored", total.stored},
                {"snapshots", snapshots},
                {"keys", json_of_parts(usage.keys)},
                {"attachments", json_of_part(usage.attachments)},
                {"kinds", json_of_parts(usage.kinds)}});
    return 0;
  }
  print_snapshots(store, usage);
  usage.attachments.name = "(attachments)";
  usage.keys.push_back(usage.attachments);
  print_parts("KEY", usage.keys);
  usage.kinds.push_back(total);
  print_parts("KIND", usage.kinds);
  return 0;
}

}  // namespace ckptdb::cli
