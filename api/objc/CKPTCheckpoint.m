// References are counted by hand, because GCC has no ARC.

#import "ckptdb/CKPTCheckpoint.h"

#include "ckptdb/c_api.h"

NSString* const CKPTErrorDomain = @"ckptdb";

static BOOL Fail(ckptdb_status status, NSString* message, NSError** error) {
  if (error != NULL) {
    NSDictionary* details = [NSDictionary dictionaryWithObject:message
                                                        forKey:NSLocalizedDescriptionKey];
    *error = [NSError errorWithDomain:CKPTErrorDomain code:status userInfo:details];
  }
  return NO;
}

static BOOL Succeeds(ckptdb_status status, NSError** error) {
  if (status == CKPTDB_OK) {
    return YES;
  }
  NSString* message = [NSString stringWithUTF8String:ckptdb_error_message()];
  return Fail(status, message != nil ? message : @"ckptdb failed", error);
}

/// Foundation raises an exception for the path of an empty string.
static const char* PathOf(NSString* path) {
  return [path length] > 0 ? [path fileSystemRepresentation] : NULL;
}

@implementation CKPTCheckpoint

- (instancetype)initWithPath:(NSString*)path error:(NSError**)error {
  self = [super init];
  if (self == nil) {
    return nil;
  }
  BOOL isFolder = NO;
  if (path != nil && [[NSFileManager defaultManager] fileExistsAtPath:path isDirectory:&isFolder] &&
      !isFolder) {
    NSString* name = [@"ckptdb-" stringByAppendingString:[[NSUUID UUID] UUIDString]];
    _temporaryStore = [[NSTemporaryDirectory() stringByAppendingPathComponent:name] retain];
  }
  ckptdb_store* store = NULL;
  const BOOL hasStore =
      _temporaryStore == nil
          ? Succeeds(ckptdb_store_open(PathOf(path), CKPTDB_READ, &store), error)
          : Succeeds(ckptdb_store_open(PathOf(_temporaryStore), CKPTDB_APPEND, &store), error) &&
                Succeeds(ckptdb_store_import(store, PathOf(path), "ort", NULL), error);
  const BOOL isOpen =
      hasStore && Succeeds(ckptdb_snapshot_open(store, NULL, &_snapshot), error) &&
      Succeeds(ckptdb_properties_copy(ckptdb_snapshot_properties(_snapshot), &_properties), error);
  ckptdb_store_close(store);
  if (!isOpen) {
    [self release];
    return nil;
  }
  return self;
}

- (void)dealloc {
  ckptdb_properties_close(_properties);
  ckptdb_snapshot_close(_snapshot);
  if (_temporaryStore != nil) {
    [[NSFileManager defaultManager] removeItemAtPath:_temporaryStore error:NULL];
    [_temporaryStore release];
  }
  [super dealloc];
}

- (BOOL)saveCheckpointToPath:(NSString*)path
          withOptimizerState:(BOOL)includeOptimizerState
                       error:(NSError**)error {
  ckptdb_store* store = NULL;
  const char* without = includeOptimizerState ? NULL : "optimizer";
  const BOOL isSaved =
      Succeeds(ckptdb_store_open(PathOf(path), CKPTDB_APPEND, &store), error) &&
      Succeeds(ckptdb_store_save_from(store, _snapshot, without, _properties, NULL), error);
  ckptdb_store_close(store);
  return isSaved;
}

- (BOOL)addIntPropertyWithName:(NSString*)name value:(int64_t)value error:(NSError**)error {
  return Succeeds(ckptdb_properties_set_int(_properties, [name UTF8String], value), error);
}

- (BOOL)addFloatPropertyWithName:(NSString*)name value:(float)value error:(NSError**)error {
  return Succeeds(ckptdb_properties_set_float(_properties, [name UTF8String], value), error);
}

- (BOOL)addStringPropertyWithName:(NSString*)name value:(NSString*)value error:(NSError**)error {
  return Succeeds(ckptdb_properties_set_string(_properties, [name UTF8String], [value UTF8String]),
                  error);
}

- (int64_t)getIntPropertyWithName:(NSString*)name error:(NSError**)error {
  int64_t value = 0;
  Succeeds(ckptdb_properties_get_int(_properties, [name UTF8String], &value), error);
  return value;
}

- (float)getFloatPropertyWithName:(NSString*)name error:(NSError**)error {
  double value = 0;
  Succeeds(ckptdb_properties_get_float(_properties, [name UTF8String], &value), error);
  return (float)value;
}

- (NSString*)getStringPropertyWithName:(NSString*)name error:(NSError**)error {
  const char* value = NULL;
  if (!Succeeds(ckptdb_properties_get_string(_properties, [name UTF8String], &value), error)) {
    return nil;
  }
  NSString* text = [NSString stringWithUTF8String:value];
  if (text == nil) {
    Fail(CKPTDB_UNSUPPORTED, [NSString stringWithFormat:@"the property '%@' is not UTF-8", name],
         error);
  }
  return text;
}

@end
