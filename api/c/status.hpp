#pragma once

#include <string>

#include "ckptdb/c_api.h"
#include "ckptdb/error.hpp"

namespace ckptdb::c {

/// Records the exception that is being handled as the thread's last failure.
[[nodiscard]] ckptdb_status status_of_current_exception() noexcept;

template <typename Work>
[[nodiscard]] ckptdb_status guarded(const Work& work) noexcept {
  try {
    work();
    return CKPTDB_OK;
  } catch (...) {
    return status_of_current_exception();
  }
}

template <typename T>
T* required(T* pointer, const char* argument) {
  if (pointer == nullptr) {
    throw Error(ErrorCode::InvalidArgument, std::string(argument) + " must not be NULL");
  }
  return pointer;
}

}  // namespace ckptdb::c
