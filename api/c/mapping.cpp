#include "wrapper.hpp"

using namespace ckptdb::c;

ckptdb_status ckptdb_tensor_bytes(const ckptdb_tensor_type* type, uint64_t* bytes) {
  return guarded(
      [&] { *required(bytes, "bytes") = ckptdb::byte_size(dtype_of(type), shape_of(type)); });
}

void ckptdb_mapping_close(ckptdb_mapping* mapping) { delete mapping; }

void* ckptdb_mapping_data(const ckptdb_mapping* mapping) {
  return mapping != nullptr ? mapping->mapping.bytes().data() : nullptr;
}

size_t ckptdb_mapping_size(const ckptdb_mapping* mapping) {
  return mapping != nullptr ? mapping->mapping.bytes().size() : 0;
}

const ckptdb_tensor_type* ckptdb_mapping_type(const ckptdb_mapping* mapping) {
  return mapping != nullptr ? &mapping->type : nullptr;
}
