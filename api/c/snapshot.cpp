#include "ckptdb/formats.hpp"
#include "wrapper.hpp"

using namespace ckptdb::c;

ckptdb_status ckptdb_snapshot_open(const ckptdb_store* store, const char* ref,
                                   ckptdb_snapshot** snapshot) {
  return guarded([&] {
    required(snapshot, "snapshot");
    *snapshot = new ckptdb_snapshot{
        required(store, "store")->store.snapshot(ref != nullptr ? ref : ckptdb::Ref())};
  });
}

void ckptdb_snapshot_close(ckptdb_snapshot* snapshot) { delete snapshot; }

uint64_t ckptdb_snapshot_id(const ckptdb_snapshot* snapshot) {
  return snapshot != nullptr ? snapshot->snapshot.info().id : 0;
}

const int64_t* ckptdb_snapshot_step(const ckptdb_snapshot* snapshot) {
  return snapshot != nullptr && snapshot->snapshot.info().step ? &*snapshot->snapshot.info().step
                                                               : nullptr;
}

const ckptdb_properties* ckptdb_snapshot_properties(const ckptdb_snapshot* snapshot) {
  return snapshot != nullptr ? &snapshot->properties : nullptr;
}

ckptdb_status ckptdb_snapshot_names(const ckptdb_snapshot* snapshot, const char* const** names,
                                    size_t* count) {
  return guarded([&] {
    required(names, "names");
    required(count, "count");
    const std::scoped_lock lock(required(snapshot, "snapshot")->names_mutex);
    if (snapshot->name_pointers.empty()) {
      snapshot->names = snapshot->snapshot.names();
      snapshot->name_pointers.reserve(snapshot->names.size());
      for (const std::string& name : snapshot->names) {
        snapshot->name_pointers.push_back(name.c_str());
      }
    }
    *names = snapshot->name_pointers.data();
    *count = snapshot->name_pointers.size();
  });
}

ckptdb_status ckptdb_snapshot_type(const ckptdb_snapshot* snapshot, const char* name,
                                   ckptdb_tensor_type* type) {
  return guarded([&] {
    *required(type, "type") =
        type_of(required(snapshot, "snapshot")->snapshot.tensor(required(name, "name")));
  });
}

ckptdb_status ckptdb_snapshot_read(const ckptdb_snapshot* snapshot, const char* name,
                                   const ckptdb_range* slice, size_t ranges, void* out,
                                   size_t size) {
  return guarded([&] {
    required(snapshot, "snapshot")
        ->snapshot.read(required(name, "name"), slice_of(slice, ranges),
                        span_of(static_cast<std::byte*>(out), size, "out"));
  });
}

ckptdb_status ckptdb_snapshot_map(const ckptdb_snapshot* snapshot, const char* name,
                                  ckptdb_mapping** mapping) {
  return guarded([&] {
    required(mapping, "mapping");
    *mapping = handle_of(required(snapshot, "snapshot")->snapshot.map(required(name, "name")));
  });
}

ckptdb_status ckptdb_snapshot_export(const ckptdb_snapshot* snapshot, const char* destination,
                                     const char* format) {
  return guarded([&] {
    ckptdb::export_file(required(snapshot, "snapshot")->snapshot,
                        required(destination, "destination"), {.format = optional_text(format)});
  });
}
