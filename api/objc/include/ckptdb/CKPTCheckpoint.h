/// @file
/// An Objective-C class over the C interface, for programs that use ONNX Runtime's checkpoints.

#import <Foundation/Foundation.h>

/// The code of an error in this domain is a ckptdb_status.
extern NSString* const CKPTErrorDomain;

/// A checkpoint, with the methods of ONNX Runtime's ORTCheckpoint. A method that fails returns nil,
/// NO or 0, and sets `error` unless that is NULL. One thread at a time may use a checkpoint.
@interface CKPTCheckpoint : NSObject {
 @private
  struct ckptdb_snapshot* _snapshot;
  struct ckptdb_properties* _properties;
  NSString* _temporaryStore;
}

/// Opens the head of a store's main branch, or an ONNX Runtime checkpoint file, which it keeps in a
/// temporary store for as long as it lives.
- (instancetype)initWithPath:(NSString*)path error:(NSError**)error;

/// Commits to the store at `path`, creating it if need be, and writes only what its head lacks.
- (BOOL)saveCheckpointToPath:(NSString*)path
          withOptimizerState:(BOOL)includeOptimizerState
                       error:(NSError**)error;

/// Each of these three methods replaces any property of that name.
- (BOOL)addIntPropertyWithName:(NSString*)name value:(int64_t)value error:(NSError**)error;
- (BOOL)addFloatPropertyWithName:(NSString*)name value:(float)value error:(NSError**)error;
- (BOOL)addStringPropertyWithName:(NSString*)name value:(NSString*)value error:(NSError**)error;

/// Each of these three methods fails if the property is missing, or of another type.
- (int64_t)getIntPropertyWithName:(NSString*)name error:(NSError**)error;
- (float)getFloatPropertyWithName:(NSString*)name error:(NSError**)error;
- (NSString*)getStringPropertyWithName:(NSString*)name error:(NSError**)error;

@end

/// Define CKPTDB_NO_ORT_NAMES where ONNX Runtime's own header is imported too.
#ifndef CKPTDB_NO_ORT_NAMES
@compatibility_alias ORTCheckpoint CKPTCheckpoint;
#endif
