/* The C API, as a C program uses it. It runs in an empty folder, and takes an ORT checkpoint. */

#include <ckptdb/c_api.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

static int failures = 0;

static void check(int holds, int line, const char* text) {
  if (!holds) {
    ++failures;
    printf("line %d: %s (last error: %s)\n", line, text, ckptdb_error_message());
  }
}

#define CHECK(condition) check((condition), __LINE__, #condition)
#define OK(call) CHECK((call) == CKPTDB_OK)
#define FAILS(call, status, text) \
  CHECK((call) == (status) && strstr(ckptdb_error_message(), text) != NULL)

static const uint64_t kShape[] = {3, 2};
static const ckptdb_tensor_type kMatrix = {"float32", 2, kShape};
static const float kValues[] = {0, 1, 2, 3, 4, 5};

static void commit_two_snapshots(const ckptdb_store* store) {
  const uint64_t length = 1000000;
  const ckptdb_tensor_type table = {"int32", 1, &length};
  const ckptdb_range last_row = {2, 3, 1};
  const float row[] = {40, 50};
  const int64_t step = 7;
  ckptdb_transaction* edit = NULL;
  ckptdb_mapping* mapping = NULL;
  uint64_t id = 0;

  OK(ckptdb_transaction_open(store, NULL, NULL, &edit));
  OK(ckptdb_transaction_put(edit, "model/w", &kMatrix, kValues, sizeof kValues));
  OK(ckptdb_transaction_put(edit, "optimizer/w", &kMatrix, kValues, sizeof kValues));
  OK(ckptdb_transaction_create(edit, "table", &table));
  OK(ckptdb_properties_set_int(ckptdb_transaction_properties(edit), "epoch", INT64_MIN));
  OK(ckptdb_properties_set_float(ckptdb_transaction_properties(edit), "loss", 0.1));
  OK(ckptdb_properties_set_string(ckptdb_transaction_properties(edit), "note", "größer"));
  OK(ckptdb_transaction_commit(edit, NULL, "first", &id));
  CHECK(id == 1);

  OK(ckptdb_transaction_write(edit, "model/w", &last_row, 1, row, sizeof row));
  OK(ckptdb_transaction_map(edit, "table", &mapping));
  ((int32_t*)ckptdb_mapping_data(mapping))[999999] = 42;
  OK(ckptdb_transaction_commit(edit, &step, NULL, NULL));
  ckptdb_mapping_close(mapping);

  OK(ckptdb_transaction_erase(edit, "model")); /* Never committed. */
  ckptdb_transaction_close(edit);
}

static void list_and_read(const ckptdb_store* store) {
  const ckptdb_range second_column[] = {{0, 3, 1}, {1, 2, 1}};
  ckptdb_snapshot* snapshot = NULL;
  ckptdb_mapping* mapping = NULL;
  const char* const* names = NULL;
  ckptdb_tensor_type type = {"", 0, NULL};
  uint64_t ids[2] = {0, 0};
  uint64_t bytes = 0;
  size_t count = 0;
  float read[6] = {0};

  OK(ckptdb_store_list(store, NULL, 0, &count));
  CHECK(count == 2);
  OK(ckptdb_store_list(store, ids, 1, &count));
  CHECK(count == 2 && ids[0] == 1 && ids[1] == 0);

  OK(ckptdb_snapshot_open(store, "first", &snapshot));
  CHECK(ckptdb_snapshot_id(snapshot) == 1 && ckptdb_snapshot_step(snapshot) == NULL);
  OK(ckptdb_snapshot_read(snapshot, "model/w", NULL, 0, read, sizeof read));
  CHECK(read[1] == 1 && read[5] == 5);
  ckptdb_snapshot_close(snapshot);

  OK(ckptdb_snapshot_open(store, NULL, &snapshot));
  CHECK(*ckptdb_snapshot_step(snapshot) == 7);
  OK(ckptdb_snapshot_names(snapshot, &names, &count));
  CHECK(count == 3 && strcmp(names[0], "model/w") == 0 && strcmp(names[2], "table") == 0);
  OK(ckptdb_snapshot_type(snapshot, "model/w", &type));
  CHECK(strcmp(type.dtype, "float32") == 0 && type.rank == 2 && type.shape[0] == 3);
  OK(ckptdb_tensor_bytes(&type, &bytes));
  CHECK(bytes == sizeof kValues);
  OK(ckptdb_snapshot_read(snapshot, "model/w", second_column, 2, read, 3 * sizeof(float)));
  CHECK(read[0] == 1 && read[1] == 3 && read[2] == 50);

  OK(ckptdb_snapshot_map(snapshot, "table", &mapping));
  ckptdb_snapshot_close(snapshot);
  CHECK(ckptdb_mapping_size(mapping) == 4000000);
  CHECK(strcmp(ckptdb_mapping_type(mapping)->dtype, "int32") == 0);
  CHECK(((const int32_t*)ckptdb_mapping_data(mapping))[999999] == 42);
  ckptdb_mapping_close(mapping);
}

static void read_properties(const ckptdb_snapshot* snapshot) {
  const ckptdb_properties* properties = ckptdb_snapshot_properties(snapshot);
  int64_t epoch = 0;
  double loss = 0;
  const char* note = "";

  OK(ckptdb_properties_get_int(properties, "epoch", &epoch));
  OK(ckptdb_properties_get_float(properties, "loss", &loss));
  OK(ckptdb_properties_get_string(properties, "note", &note));
  CHECK(epoch == INT64_MIN && loss == 0.1 && strcmp(note, "größer") == 0);
  CHECK(ckptdb_properties_type(properties, "loss") == CKPTDB_PROPERTY_FLOAT);
  CHECK(ckptdb_properties_type(properties, "lost") == CKPTDB_PROPERTY_MISSING);
  CHECK(strcmp(ckptdb_properties_next(properties, NULL), "epoch") == 0);
  CHECK(strcmp(ckptdb_properties_next(properties, "epoch"), "loss") == 0);
  CHECK(ckptdb_properties_next(properties, "note") == NULL);
  FAILS(ckptdb_properties_get_int(properties, "loss", &epoch), CKPTDB_INVALID_ARGUMENT,
        "not an int");
  FAILS(ckptdb_properties_get_int(properties, "lost", &epoch), CKPTDB_NOT_FOUND, "'lost'");
  CHECK(epoch == INT64_MIN);
}

static void fail_with_a_status(const ckptdb_store* store, const ckptdb_snapshot* snapshot) {
  const ckptdb_tensor_type unknown = {"float33", 0, NULL};
  const ckptdb_range outside = {2, 4, 1};
  ckptdb_store* missing = NULL;
  ckptdb_snapshot* none = NULL;
  ckptdb_transaction* edits[2] = {NULL, NULL};
  float read[4];

  FAILS(ckptdb_store_open("missing", CKPTDB_READ, &missing), CKPTDB_STORAGE, "missing");
  CHECK(errno == ENOENT && missing == NULL);
  FAILS(ckptdb_store_open(NULL, CKPTDB_READ, &missing), CKPTDB_INVALID_ARGUMENT, "path");
  FAILS(ckptdb_snapshot_open(store, "frist", &none), CKPTDB_NOT_FOUND, "'frist'");
  FAILS(ckptdb_snapshot_open(NULL, NULL, &none), CKPTDB_INVALID_ARGUMENT, "store");
  FAILS(ckptdb_snapshot_read(snapshot, "model/w", &outside, 1, read, sizeof read),
        CKPTDB_OUT_OF_RANGE, "model/w");
  FAILS(ckptdb_snapshot_read(snapshot, "model/w", NULL, 0, read, sizeof read),
        CKPTDB_INVALID_ARGUMENT, "16");
  FAILS(ckptdb_store_import(store, "store/catalog", "ort", NULL), CKPTDB_CORRUPTION, "catalog");
  CHECK(none == NULL && ckptdb_snapshot_id(none) == 0 && ckptdb_mapping_data(NULL) == NULL);

  OK(ckptdb_transaction_open(store, NULL, NULL, &edits[0]));
  OK(ckptdb_transaction_open(store, NULL, NULL, &edits[1]));
  FAILS(ckptdb_transaction_create(edits[0], "x", &unknown), CKPTDB_UNSUPPORTED, "'float33'");
  OK(ckptdb_transaction_commit(edits[0], NULL, NULL, NULL));
  FAILS(ckptdb_transaction_commit(edits[1], NULL, NULL, NULL), CKPTDB_CONFLICT, "main");
  ckptdb_transaction_close(edits[0]);
  ckptdb_transaction_close(edits[1]);
}

static void convert(const ckptdb_snapshot* source, const char* ort_file) {
  ckptdb_store* store = NULL;
  ckptdb_snapshot* snapshot = NULL;
  ckptdb_properties* properties = NULL;
  ckptdb_tensor_type type;
  float read[6] = {0};
  int64_t epoch = 0;
  uint64_t id = 0;

  OK(ckptdb_store_open("other", CKPTDB_APPEND, &store));
  OK(ckptdb_properties_copy(ckptdb_snapshot_properties(source), &properties));
  OK(ckptdb_properties_set_int(properties, "epoch", 3));
  OK(ckptdb_store_save_from(store, source, "optimizer", properties, NULL));
  ckptdb_properties_close(properties);
  OK(ckptdb_snapshot_open(store, NULL, &snapshot));
  FAILS(ckptdb_snapshot_type(snapshot, "optimizer/w", &type), CKPTDB_NOT_FOUND, "optimizer/w");
  OK(ckptdb_snapshot_export(snapshot, "exported", "ort"));
  ckptdb_snapshot_close(snapshot);

  OK(ckptdb_store_import(store, ort_file, NULL, NULL));
  OK(ckptdb_store_import(store, "exported", NULL, &id));
  CHECK(id == 3);
  OK(ckptdb_snapshot_open(store, "3", &snapshot));
  ckptdb_store_close(store);
  OK(ckptdb_snapshot_read(snapshot, "model/w", NULL, 0, read, sizeof read));
  OK(ckptdb_properties_get_int(ckptdb_snapshot_properties(snapshot), "epoch", &epoch));
  CHECK(read[5] == 50 && epoch == 3);
  ckptdb_snapshot_close(snapshot);
}

int main(int count, char** arguments) {
  ckptdb_store* store = NULL;
  ckptdb_snapshot* snapshot = NULL;
  if (count != 2) {
    return 2;
  }
  OK(ckptdb_store_open("store", CKPTDB_APPEND, &store));
  commit_two_snapshots(store);
  list_and_read(store);
  OK(ckptdb_snapshot_open(store, NULL, &snapshot));
  read_properties(snapshot);
  fail_with_a_status(store, snapshot);
  convert(snapshot, arguments[1]);
  ckptdb_snapshot_close(snapshot);
  ckptdb_store_close(store);
  return failures == 0 ? 0 : 1;
}
