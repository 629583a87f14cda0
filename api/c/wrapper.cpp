#include "wrapper.hpp"

#include <array>
#include <cerrno>
#include <new>
#include <string_view>

#include "ckptdb/internal/quote.hpp"
#include "wrapper.hpp"

namespace ckptdb::c {
namespace {

/// Of a fixed size, so that recording a failure cannot itself fail.
thread_local std::array<char, 4096> last_message{};

ckptdb_status fail(ckptdb_status status, std::string_view message) noexcept {
  std::size_t length = message.copy(last_message.data(), last_message.size() - 1);
  // A cut must not fall inside a UTF-8 character.
  while (length > 0 && length < message.size() && (message[length] & 0xC0) == 0x80) {
    --length;
  }
  last_message[length] = '\0';
  return status;
}

ckptdb_status status_of(ErrorCode code) noexcept {
  switch (code) {
    case ErrorCode::InvalidArgument:
      return CKPTDB_INVALID_ARGUMENT;
    case ErrorCode::OutOfRange:
      return CKPTDB_OUT_OF_RANGE;
    case ErrorCode::NotFound:
      return CKPTDB_NOT_FOUND;
    case ErrorCode::Unsupported:
      return CKPTDB_UNSUPPORTED;
    case ErrorCode::Storage:
      return CKPTDB_STORAGE;
    case ErrorCode::Corruption:
      return CKPTDB_CORRUPTION;
    case ErrorCode::Conflict:
      return CKPTDB_CONFLICT;
  }
  return CKPTDB_INTERNAL;
}

}  // namespace

ckptdb_status status_of_current_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::Storage) {
      errno = error.system_error();
    }
    return fail(status_of(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return fail(CKPTDB_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return fail(CKPTDB_INTERNAL, error.what());
  } catch (...) {
    return fail(CKPTDB_INTERNAL, "an unknown exception");
  }
}

Slice slice_of(const ckptdb_range* ranges, std::size_t count) {
  Slice slice;
  for (const ckptdb_range& range : span_of(ranges, count, "slice")) {
    slice.push_back({range.start, range.stop, range.step});
  }
  return slice;
}

DType dtype_of(const ckptdb_tensor_type* type) {
  const auto dtype = find_dtype(required(required(type, "type")->dtype, "dtype"));
  if (!dtype) {
    throw Error(ErrorCode::Unsupported, "there is no dtype " + quote(type->dtype));
  }
  return *dtype;
}

Shape shape_of(const ckptdb_tensor_type* type) {
  const auto lengths =
      span_of(required(type, "type")->shape, required(type, "type")->rank, "shape");
  return {lengths.begin(), lengths.end()};
}

ckptdb_tensor_type type_of(const TensorInfo& info) {
  // The name of a dtype is a literal, and so ends in NUL.
  return {dtype_name(info.dtype).data(), info.shape.size(), info.shape.data()};
}

ckptdb_mapping* handle_of(const Mapping& mapping) {
  return new ckptdb_mapping{mapping, type_of(mapping.info())};
}

}  // namespace ckptdb::c

const char* ckptdb_error_message() { return ckptdb::c::last_message.data(); }
