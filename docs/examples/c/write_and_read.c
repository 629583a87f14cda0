/* write_and_read STORE: commits one row of a table, and reads it back. */

#include <ckptdb/c_api.h>
#include <stdio.h>

int main(int argc, char** argv) {
  const uint64_t shape[] = {1000000, 2};
  const ckptdb_tensor_type table = {"float32", 2, shape};
  const ckptdb_range row = {100, 101, 1};
  const float written[] = {1.5F, 2.5F};
  float read[2];

  ckptdb_store* store = NULL;
  ckptdb_transaction* edit = NULL;
  ckptdb_snapshot* snapshot = NULL;
  const int failed =
      ckptdb_store_open(argc > 1 ? argv[1] : "run", CKPTDB_APPEND, &store) ||
      ckptdb_transaction_open(store, NULL, NULL, &edit) ||
      ckptdb_transaction_create(edit, "model/table", &table) ||
      ckptdb_transaction_write(edit, "model/table", &row, 1, written, sizeof written) ||
      ckptdb_properties_set_float(ckptdb_transaction_properties(edit), "loss", 0.25) ||
      ckptdb_transaction_commit(edit, NULL, NULL, NULL) ||
      ckptdb_snapshot_open(store, NULL, &snapshot) ||
      ckptdb_snapshot_read(snapshot, "model/table", &row, 1, read, sizeof read);

  if (failed) {
    (void)fprintf(stderr, "%s\n", ckptdb_error_message());
  } else {
    printf("row 100 is %g, %g\n", read[0], read[1]);
  }
  ckptdb_snapshot_close(snapshot);
  ckptdb_transaction_close(edit);
  ckptdb_store_close(store);
  return failed;
}
