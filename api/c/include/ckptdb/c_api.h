/** @file
 * The interface to ckptdb from C99, or from any language that can call C.
 *
 * Errors. A function that returns a status returns CKPTDB_OK, or else leaves its outputs as they
 * were, but for a buffer, which may be partly filled. No exception leaves any function. A pointer
 * may be NULL only where that is stated; elsewhere a function with a status refuses NULL, and a
 * function without a status gives 0 or NULL.
 *
 * Lifetimes. Each handle is closed once, in any order: a snapshot may outlive its store, and a
 * mapping its snapshot. Closing NULL does nothing. Strings are UTF-8 and end in NUL.
 *
 * Threads. Any number of threads may share a store, snapshot or mapping. Only one thread at a time
 * may use a transaction, or properties that are being changed. */

#ifndef CKPTDB_C_API_H
#define CKPTDB_C_API_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

typedef enum ckptdb_status {
  CKPTDB_OK = 0,
  CKPTDB_INVALID_ARGUMENT = 1, /**< The call is wrong as written, or passes a limit. */
  CKPTDB_OUT_OF_RANGE = 2,     /**< A slice reaches outside its tensor. */
  CKPTDB_NOT_FOUND = 3,        /**< No such store, snapshot, ref, name or property. */
  CKPTDB_UNSUPPORTED = 4,      /**< A value, dtype or format feature that cannot be handled. */
  CKPTDB_STORAGE = 5,          /**< The operating system refused, and errno says why. */
  CKPTDB_CORRUPTION = 6,       /**< Bytes on disk are missing, malformed or fail their checksum. */
  CKPTDB_CONFLICT = 7,         /**< The call contradicts what has been done to the store. */
  CKPTDB_OUT_OF_MEMORY = 8,
  CKPTDB_INTERNAL = 9 /**< A fault in ckptdb. */
} ckptdb_status;

/** The message of the calling thread's last failure, valid until its next failure. Never NULL. */
const char* ckptdb_error_message(void);

typedef struct ckptdb_store ckptdb_store;
typedef struct ckptdb_snapshot ckptdb_snapshot;
typedef struct ckptdb_transaction ckptdb_transaction;
typedef struct ckptdb_mapping ckptdb_mapping;
typedef struct ckptdb_properties ckptdb_properties;

/** A row-major, little-endian tensor, without its data. */
typedef struct ckptdb_tensor_type {
  const char* dtype; /**< As PyTorch names it: "float32", "bfloat16", "int64", ... */
  size_t rank;
  const uint64_t* shape; /**< May be NULL if the rank is 0. */
} ckptdb_tensor_type;

/** Every step-th index from start up to, but not including, stop. A slice has a range for each
 * leading dimension, and takes the others whole. A slice of no ranges may be NULL, and is the whole
 * tensor. */
typedef struct ckptdb_range {
  uint64_t start;
  uint64_t stop;
  uint64_t step;
} ckptdb_range;

ckptdb_status ckptdb_tensor_bytes(const ckptdb_tensor_type* type, uint64_t* bytes);

/** @name Stores
 * A ref is a tag, a branch or an id in decimal, and NULL is the head of main. Where a function
 * commits, the commit is atomic and durable, and `id` may be NULL. */

typedef enum ckptdb_mode {
  CKPTDB_READ = 0,  /**< The store must exist. */
  CKPTDB_APPEND = 1 /**< Also writes, and creates the store in a missing or empty folder. */
} ckptdb_mode;

ckptdb_status ckptdb_store_open(const char* path, ckptdb_mode mode, ckptdb_store** store);
void ckptdb_store_close(ckptdb_store* store);

/** Counts the snapshots, and gives the ids of up to `capacity` of them, oldest first. */
ckptdb_status ckptdb_store_list(const ckptdb_store* store, uint64_t* ids, size_t capacity,
                                size_t* count);

/** Commits another system's checkpoint to main. If `format` is NULL, the source decides. */
ckptdb_status ckptdb_store_import(const ckptdb_store* store, const char* source, const char* format,
                                  uint64_t* id);

/** Commits to main what `source`, a snapshot of any store, holds, and writes only what the head
 * lacks. Unless NULL, the top-level key `without` is left out, and `properties` replace its own. */
ckptdb_status ckptdb_store_save_from(const ckptdb_store* store, const ckptdb_snapshot* source,
                                     const char* without, const ckptdb_properties* properties,
                                     uint64_t* id);

/** @name Snapshots
 * A snapshot is immutable, and its files stay until it and its mappings are closed. What a
 * snapshot gives by pointer is valid until the snapshot is closed. */

ckptdb_status ckptdb_snapshot_open(const ckptdb_store* store, const char* ref,
                                   ckptdb_snapshot** snapshot);
void ckptdb_snapshot_close(ckptdb_snapshot* snapshot);

uint64_t ckptdb_snapshot_id(const ckptdb_snapshot* snapshot);
/** NULL if the snapshot has no step. */
const int64_t* ckptdb_snapshot_step(const ckptdb_snapshot* snapshot);
const ckptdb_properties* ckptdb_snapshot_properties(const ckptdb_snapshot* snapshot);

/** The names of the snapshot's tensors, sorted. */
ckptdb_status ckptdb_snapshot_names(const ckptdb_snapshot* snapshot, const char* const** names,
                                    size_t* count);
ckptdb_status ckptdb_snapshot_type(const ckptdb_snapshot* snapshot, const char* name,
                                   ckptdb_tensor_type* type);

/** Reads and checks only the pages that the slice needs. The slice must fill `out` exactly. */
ckptdb_status ckptdb_snapshot_read(const ckptdb_snapshot* snapshot, const char* name,
                                   const ckptdb_range* slice, size_t ranges, void* out,
                                   size_t size);

/** Maps a tensor, unchecked. Writes to it stay private. */
ckptdb_status ckptdb_snapshot_map(const ckptdb_snapshot* snapshot, const char* name,
                                  ckptdb_mapping** mapping);

/** Writes the snapshot in another system's format. If `format` is NULL, `destination` decides. */
ckptdb_status ckptdb_snapshot_export(const ckptdb_snapshot* snapshot, const char* destination,
                                     const char* format);

/** @name Mappings
 * What a mapping gives is valid until the mapping is closed. */

void ckptdb_mapping_close(ckptdb_mapping* mapping);
/** Aligned to 64 bytes. */
void* ckptdb_mapping_data(const ckptdb_mapping* mapping);
size_t ckptdb_mapping_size(const ckptdb_mapping* mapping);
const ckptdb_tensor_type* ckptdb_mapping_type(const ckptdb_mapping* mapping);

/** @name Transactions
 * No reader sees a change before its commit, and closing drops what is not committed. */

/** Starts from `ref`: if NULL, the head of `branch`, or else of main, or else an empty state.
 * Commits go to `branch`: if NULL, the branch whose head that is. */
ckptdb_status ckptdb_transaction_open(const ckptdb_store* store, const char* ref,
                                      const char* branch, ckptdb_transaction** transaction);
void ckptdb_transaction_close(ckptdb_transaction* transaction);

/** Adds or replaces a tensor, with a copy of `data`, which must fill it exactly. */
ckptdb_status ckptdb_transaction_put(ckptdb_transaction* transaction, const char* name,
                                     const ckptdb_tensor_type* type, const void* data, size_t size);
/** Adds a tensor of zeros, which take neither memory nor disk. */
ckptdb_status ckptdb_transaction_create(ckptdb_transaction* transaction, const char* name,
                                        const ckptdb_tensor_type* type);
/** Copies `data` into a slice, which it must fill exactly. */
ckptdb_status ckptdb_transaction_write(ckptdb_transaction* transaction, const char* name,
                                       const ckptdb_range* slice, size_t ranges, const void* data,
                                       size_t size);
/** Each commit finds what was written to this mapping. Nothing may write to it during a commit. */
ckptdb_status ckptdb_transaction_map(ckptdb_transaction* transaction, const char* name,
                                     ckptdb_mapping** mapping);
/** Removes a tensor, or a container and all in it. */
ckptdb_status ckptdb_transaction_erase(ckptdb_transaction* transaction, const char* name);

/** What the next commit will have. Valid until the transaction is closed. */
ckptdb_properties* ckptdb_transaction_properties(ckptdb_transaction* transaction);

/** `step` and `tag` may be NULL. Gives CKPTDB_CONFLICT if the branch has moved. The transaction
 * goes on after a commit, and is as it was after an error. */
ckptdb_status ckptdb_transaction_commit(ckptdb_transaction* transaction, const int64_t* step,
                                        const char* tag, uint64_t* id);

/** @name Properties
 * Asking for another type than a property has gives CKPTDB_INVALID_ARGUMENT. A string
 * from the properties is valid until they are changed or closed. */

typedef enum ckptdb_property_type {
  CKPTDB_PROPERTY_MISSING = 0,
  CKPTDB_PROPERTY_INT = 1,
  CKPTDB_PROPERTY_FLOAT = 2,
  CKPTDB_PROPERTY_STRING = 3,
  CKPTDB_PROPERTY_OTHER = 4 /**< A flag or a list. It is kept, but cannot be read from C. */
} ckptdb_property_type;

/** Makes properties of the caller's own, which are the only ones to close. */
ckptdb_status ckptdb_properties_copy(const ckptdb_properties* properties, ckptdb_properties** copy);
void ckptdb_properties_close(ckptdb_properties* properties);

/** The first name after `previous` in sorted order, or the very first if that is NULL. NULL at the
 * end. */
const char* ckptdb_properties_next(const ckptdb_properties* properties, const char* previous);
ckptdb_property_type ckptdb_properties_type(const ckptdb_properties* properties, const char* name);

ckptdb_status ckptdb_properties_get_int(const ckptdb_properties* properties, const char* name,
                                        int64_t* value);
ckptdb_status ckptdb_properties_get_float(const ckptdb_properties* properties, const char* name,
                                          double* value);
ckptdb_status ckptdb_properties_get_string(const ckptdb_properties* properties, const char* name,
                                           const char** value);

ckptdb_status ckptdb_properties_set_int(ckptdb_properties* properties, const char* name,
                                        int64_t value);
ckptdb_status ckptdb_properties_set_float(ckptdb_properties* properties, const char* name,
                                          double value);
ckptdb_status ckptdb_properties_set_string(ckptdb_properties* properties, const char* name,
                                           const char* value);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
