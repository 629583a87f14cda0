#include <algorithm>

#include "ckptdb/formats.hpp"
#include "common/lazy_copy.hpp"
#include "wrapper.hpp"

using namespace ckptdb::c;

ckptdb_status ckptdb_store_open(const char* path, ckptdb_mode mode, ckptdb_store** store) {
  return guarded([&] {
    required(store, "store");
    if (mode != CKPTDB_READ && mode != CKPTDB_APPEND) {
      throw ckptdb::Error(ckptdb::ErrorCode::InvalidArgument,
                          "mode must be CKPTDB_READ or CKPTDB_APPEND");
    }
    const auto chosen = mode == CKPTDB_APPEND ? ckptdb::Mode::Append : ckptdb::Mode::Read;
    *store = new ckptdb_store{ckptdb::Store::open(required(path, "path"), {.mode = chosen})};
  });
}

void ckptdb_store_close(ckptdb_store* store) { delete store; }

ckptdb_status ckptdb_store_list(const ckptdb_store* store, uint64_t* ids, size_t capacity,
                                size_t* count) {
  return guarded([&] {
    const auto out = span_of(ids, capacity, "ids");
    const auto infos = required(store, "store")->store.snapshots();
    *required(count, "count") = infos.size();
    std::ranges::transform(std::span(infos).first(std::min(infos.size(), capacity)), out.begin(),
                           &ckptdb::SnapshotInfo::id);
  });
}

ckptdb_status ckptdb_store_import(const ckptdb_store* store, const char* source, const char* format,
                                  uint64_t* id) {
  return guarded([&] {
    give_id(ckptdb::import_file(required(source, "source"), required(store, "store")->store,
                                {.format = optional_text(format)}),
            id);
  });
}

ckptdb_status ckptdb_store_save_from(const ckptdb_store* store, const ckptdb_snapshot* source,
                                     const char* without, const ckptdb_properties* properties,
                                     uint64_t* id) {
  return guarded([&] {
    const ckptdb::Snapshot& from = required(source, "source")->snapshot;
    const ckptdb::SaveOptions options{
        .step = from.info().step,
        .properties = (properties != nullptr ? *properties : source->properties).values,
        .attachments = ckptdb::formats::copy_of_attachments(from),
        .drop_attachments = {"*"}};
    const ckptdb::Value tree =
        without != nullptr ? ckptdb::formats::tree_without(from, without) : from.tree();
    give_id(
        required(store, "store")->store.save(ckptdb::formats::lazy_copy(from, tree, ""), options),
        id);
  });
}
