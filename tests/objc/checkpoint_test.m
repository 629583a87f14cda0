// The Objective-C class under ONNX Runtime's name. It runs in an empty folder, and takes an ORT
// checkpoint that has an optimizer and properties.

#import <ckptdb/CKPTCheckpoint.h>
#include <ckptdb/c_api.h>

static int failures = 0;

static void Check(BOOL holds, int line, const char* text) {
  if (!holds) {
    ++failures;
    printf("line %d: %s\n", line, text);
  }
}

#define CHECK(...) Check((__VA_ARGS__), __LINE__, #__VA_ARGS__)

static BOOL Is(NSError* error, ckptdb_status status, NSString* text) {
  return [[error domain] isEqual:CKPTErrorDomain] && [error code] == status &&
         [[error localizedDescription] rangeOfString:text].location != NSNotFound;
}

static BOOL HasTensor(const char* ref, const char* name) {
  ckptdb_store* store = NULL;
  ckptdb_snapshot* snapshot = NULL;
  ckptdb_tensor_type type;
  CHECK(ckptdb_store_open("store", CKPTDB_READ, &store) == CKPTDB_OK);
  CHECK(ckptdb_snapshot_open(store, ref, &snapshot) == CKPTDB_OK);
  const BOOL found = ckptdb_snapshot_type(snapshot, name, &type) == CKPTDB_OK;
  ckptdb_snapshot_close(snapshot);
  ckptdb_store_close(store);
  return found;
}

static int TemporaryStores(void) {
  int count = 0;
  for (NSString* name in
       [[NSFileManager defaultManager] contentsOfDirectoryAtPath:NSTemporaryDirectory()
                                                           error:NULL]) {
    count += [name hasPrefix:@"ckptdb-"] ? 1 : 0;
  }
  return count;
}

static void MoveAFileIntoAStore(NSString* file, NSString* note) {
  NSError* error = nil;
  ORTCheckpoint* checkpoint = [[ORTCheckpoint alloc] initWithPath:file error:&error];
  CHECK(checkpoint != nil && TemporaryStores() == 1);
  CHECK([checkpoint getIntPropertyWithName:@"epoch" error:&error] == 3);
  CHECK([checkpoint addIntPropertyWithName:@"epoch" value:INT64_MAX error:&error]);
  CHECK([checkpoint addFloatPropertyWithName:@"rate" value:0.1F error:&error]);
  CHECK([checkpoint addStringPropertyWithName:@"note" value:note error:&error]);
  CHECK([checkpoint saveCheckpointToPath:@"store" withOptimizerState:YES error:&error]);
  CHECK([checkpoint saveCheckpointToPath:@"store" withOptimizerState:NO error:&error]);
  CHECK(error == nil);
  [checkpoint release];
  CHECK(TemporaryStores() == 0);
  CHECK(HasTensor("1", "optimizer/state/head.weight/exp_avg"));
  CHECK(!HasTensor("2", "optimizer/state/head.weight/exp_avg") &&
        HasTensor("2", "model/head.weight"));
}

static void ReadTheStore(NSString* file, NSString* note) {
  NSError* error = nil;
  ORTCheckpoint* checkpoint = [[ORTCheckpoint alloc] initWithPath:@"store" error:&error];
  CHECK([checkpoint getIntPropertyWithName:@"epoch" error:&error] == INT64_MAX);
  CHECK([checkpoint getFloatPropertyWithName:@"rate" error:&error] == 0.1F);
  CHECK([[checkpoint getStringPropertyWithName:@"note" error:&error] isEqual:note]);
  CHECK(error == nil);

  CHECK([checkpoint getStringPropertyWithName:@"absent" error:&error] == nil);
  CHECK(Is(error, CKPTDB_NOT_FOUND, @"'absent'"));
  CHECK([checkpoint getIntPropertyWithName:@"rate" error:&error] == 0);
  CHECK(Is(error, CKPTDB_INVALID_ARGUMENT, @"not an int"));
  CHECK(![checkpoint addStringPropertyWithName:nil value:@"" error:NULL]);
  CHECK(![checkpoint saveCheckpointToPath:file withOptimizerState:NO error:&error]);
  CHECK([[error localizedDescription] rangeOfString:[file lastPathComponent]].location !=
        NSNotFound);
  [checkpoint release];
}

static void FailToOpen(void) {
  NSError* error = nil;
  CHECK([[ORTCheckpoint alloc] initWithPath:@"missing" error:&error] == nil);
  CHECK(Is(error, CKPTDB_STORAGE, @"missing"));
  CHECK([[ORTCheckpoint alloc] initWithPath:@"store/catalog" error:&error] == nil);
  CHECK(Is(error, CKPTDB_CORRUPTION, @"catalog"));
  CHECK([[ORTCheckpoint alloc] initWithPath:@"" error:&error] == nil);
  CHECK(Is(error, CKPTDB_INVALID_ARGUMENT, @"path"));
  CHECK(TemporaryStores() == 0);
}

int main(int count, char** arguments) {
  if (count != 2) {
    return 2;
  }
  NSAutoreleasePool* pool = [NSAutoreleasePool new];
  NSString* file = [NSString stringWithUTF8String:arguments[1]];
  NSString* note = [NSString stringWithUTF8String:"größer"];
  MoveAFileIntoAStore(file, note);
  ReadTheStore(file, note);
  FailToOpen();
  [pool drain];
  return failures == 0 ? 0 : 1;
}
