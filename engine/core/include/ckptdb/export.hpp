/// @file
/// The macros that decide which symbols the shared library exports.
#pragma once

/// Marks an exported name. Everything else is hidden.
#define CKPTDB_API __attribute__((visibility("default")))
/// Marks a private member of an exported class.
#define CKPTDB_HIDDEN __attribute__((visibility("hidden")))
