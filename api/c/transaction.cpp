#include "wrapper.hpp"

using namespace ckptdb::c;

namespace {

const ckptdb::Transaction& edit_of(ckptdb_transaction* transaction) {
  return required(transaction, "transaction")->transaction;
}

std::span<const std::byte> data_of(const void* data, std::size_t size) {
  return span_of(static_cast<const std::byte*>(data), size, "data");
}

}  // namespace

ckptdb_status ckptdb_transaction_open(const ckptdb_store* store, const char* ref,
                                      const char* branch, ckptdb_transaction** transaction) {
  return guarded([&] {
    required(transaction, "transaction");
    *transaction = new ckptdb_transaction{
        required(store, "store")
            ->store.edit({.ref = optional_text(ref), .branch = optional_text(branch)})};
  });
}

void ckptdb_transaction_close(ckptdb_transaction* transaction) { delete transaction; }

ckptdb_status ckptdb_transaction_put(ckptdb_transaction* transaction, const char* name,
                                     const ckptdb_tensor_type* type, const void* data,
                                     size_t size) {
  return guarded([&] {
    edit_of(transaction)
        .set(required(name, "name"),
             ckptdb::Tensor::view(dtype_of(type), shape_of(type), data_of(data, size)));
  });
}

ckptdb_status ckptdb_transaction_create(ckptdb_transaction* transaction, const char* name,
                                        const ckptdb_tensor_type* type) {
  return guarded(
      [&] { edit_of(transaction).create(required(name, "name"), dtype_of(type), shape_of(type)); });
}

ckptdb_status ckptdb_transaction_write(ckptdb_transaction* transaction, const char* name,
                                       const ckptdb_range* slice, size_t ranges, const void* data,
                                       size_t size) {
  return guarded([&] {
    edit_of(transaction)
        .write(required(name, "name"), slice_of(slice, ranges), data_of(data, size));
  });
}

ckptdb_status ckptdb_transaction_map(ckptdb_transaction* transaction, const char* name,
                                     ckptdb_mapping** mapping) {
  return guarded([&] {
    required(mapping, "mapping");
    *mapping = handle_of(edit_of(transaction).tensor(required(name, "name")));
  });
}

ckptdb_status ckptdb_transaction_erase(ckptdb_transaction* transaction, const char* name) {
  return guarded([&] { edit_of(transaction).erase(required(name, "name")); });
}

ckptdb_properties* ckptdb_transaction_properties(ckptdb_transaction* transaction) {
  return transaction != nullptr ? &transaction->properties : nullptr;
}

ckptdb_status ckptdb_transaction_commit(ckptdb_transaction* transaction, const int64_t* step,
                                        const char* tag, uint64_t* id) {
  return guarded([&] {
    const ckptdb::Transaction& edit = edit_of(transaction);
    edit.set_properties(transaction->properties.values);
    give_id(edit.commit({.step = step != nullptr ? std::optional(*step) : std::nullopt,
                         .tag = optional_text(tag)}),
            id);
  });
}
