#pragma once

// Reads the tables of an untrusted FlatBuffers file. Each field is verified as it is asked for, and
// damage throws Corruption. Absent fields, and all fields of an absent table, are empty.

#include <string>
#include <vector>

#include "ort/schema.hpp"

namespace ckptdb::formats::ort {

class CheckedTable {
 public:
  /// The buffer that tables lie in, which must outlive them.
  class Buffer {
   public:
    explicit Buffer(std::span<const std::uint8_t> bytes)
        : bytes_(bytes),
          verifier_(bytes.data(), bytes.size(), 64, UINT32_MAX),
          budget_(2 * bytes.size()) {}

    [[nodiscard]] CheckedTable root() { return table_at(bytes_.data()); }
    [[nodiscard]] std::uint64_t offset_of(const std::uint8_t* place) const {
      return static_cast<std::uint64_t>(place - bytes_.data());
    }

   private:
    friend class CheckedTable;

    /// Offsets may lead to the same bytes again and again, so what is read is held to their number.
    void charge_bytes(std::uint64_t bytes) {
      expect(bytes <= budget_);
      budget_ -= bytes;
    }

    CheckedTable table_at(const std::uint8_t* pointer) {
      const auto distance = verifier_.VerifyOffset(offset_of(pointer));
      expect(distance != 0);
      const auto* table = reinterpret_cast<const flatbuffers::Table*>(pointer + distance);
      expect(table->VerifyTableStart(verifier_) && verifier_.EndTable());
      charge_bytes(sizeof(flatbuffers::soffset_t));
      return {*this, table};
    }

    std::span<const std::uint8_t> bytes_;
    flatbuffers::Verifier verifier_;
    std::uint64_t budget_;
  };

  template <typename T, typename Slot>
  [[nodiscard]] T number(Slot slot, T absent = {}) const {
    expect(table_ == nullptr ||
           table_->VerifyField<T>(buffer_.verifier_, field_of(slot), sizeof(T)));
    return table_ != nullptr ? table_->GetField<T>(field_of(slot), absent) : absent;
  }

  /// The bytes of a vector of T, or of a string. They are not read.
  template <typename T, typename Slot>
  [[nodiscard]] std::span<const std::uint8_t> vector(Slot slot) const {
    if (table_ == nullptr || !table_->CheckField(field_of(slot))) {
      return {};
    }
    expect(table_->VerifyOffset(buffer_.verifier_, field_of(slot)));
    const auto* start = table_->GetPointer<const std::uint8_t*>(field_of(slot));
    std::size_t end = 0;
    expect(buffer_.verifier_.VerifyVectorOrString(start, sizeof(T), &end));
    const std::uint8_t* first = start + sizeof(flatbuffers::uoffset_t);
    return {first, end - buffer_.offset_of(first)};
  }

  template <typename Slot>
  [[nodiscard]] std::string text(Slot slot) const {
    const auto bytes = vector<char>(slot);
    buffer_.charge_bytes(bytes.size());
    return {bytes.begin(), bytes.end()};
  }

  template <typename Slot>
  [[nodiscard]] CheckedTable table(Slot slot) const {
    const std::uint8_t* pointer =
        table_ != nullptr ? table_->GetAddressOf(field_of(slot)) : nullptr;
    return pointer != nullptr ? buffer_.table_at(pointer) : CheckedTable(buffer_, nullptr);
  }

  template <typename Slot>
  [[nodiscard]] std::vector<CheckedTable> tables(Slot slot) const {
    const auto pointers = vector<flatbuffers::uoffset_t>(slot);
    std::vector<CheckedTable> found;
    for (std::size_t at = 0; at < pointers.size(); at += sizeof(flatbuffers::uoffset_t)) {
      found.push_back(buffer_.table_at(&pointers[at]));
    }
    return found;
  }

 private:
  CheckedTable(Buffer& buffer, const flatbuffers::Table* table) : buffer_(buffer), table_(table) {}

  static void expect(bool is_sound) {
    if (!is_sound) {
      malformed(
          "it is truncated or damaged: one of its tables leads outside it, or round and round");
    }
  }

  Buffer& buffer_;
  const flatbuffers::Table* table_;
};

}  // namespace ckptdb::formats::ort
