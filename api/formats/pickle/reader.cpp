#include "pickle/reader.hpp"

#include <algorithm>
#include <memory>

namespace ckptdb::formats::pickle {
namespace {

[[noreturn]] void misplaced(std::string_view wanted) {
  malformed("it has something else where {} belongs", wanted);
}

/// Protocol 2 spells bytes as text, so each from 0x80 on takes two. To read from anywhere, this
/// notes where every so many start.
Blob decode_latin1(const Blob& text) {
  constexpr std::uint64_t kNotedEvery = 65536;
  const auto starts = std::make_shared<std::vector<std::uint64_t>>();
  std::uint64_t position = 0;
  std::uint64_t size = 0;
  bool is_halfway = false;
  text.stream([&](std::span<const std::byte> piece) {
    for (const std::byte byte : piece) {
      const auto code = std::to_integer<unsigned>(byte);
      if (is_halfway ? code >> 6U != 2 : code >= 0x80 && code >> 1U != 0x61) {
        misplaced("Latin-1 text");
      }
      if (!is_halfway && size++ % kNotedEvery == 0) {
        starts->push_back(position);
      }
      is_halfway = code >= 0xc2;
      ++position;
    }
  });
  if (is_halfway) {
    misplaced("Latin-1 text");
  }
  return {size, [text, starts](std::uint64_t offset, std::span<std::byte> out) {
            if (out.empty()) {
              return;
            }
            const std::uint64_t start = starts->at(offset / kNotedEvery);
            Cursor in(text.part(start, text.size - start));
            const auto next = [&] {
              const auto first = in.fixed<std::byte>();
              return first < std::byte{0x80}
                         ? first
                         : first << 6U | (in.fixed<std::byte>() & std::byte{0x3f});
            };
            for (std::uint64_t passed = 0; passed < offset % kNotedEvery; ++passed) {
              next();
            }
            std::generate(out.begin(), out.end(), next);
          }};
}

}  // namespace

const std::string& Object::name() const {
  if (kind != Kind::Global && kind != Kind::Call) {
    misplaced("a class");
  }
  return *value.get_if<std::string>();
}

std::int64_t Object::integer() const {
  if (!value.is<std::int64_t>()) {
    misplaced("an integer");
  }
  return *value.get_if<std::int64_t>();
}

bool Object::flag() const { return value.is<bool>() ? *value.get_if<bool>() : integer() != 0; }

const Object& Object::at(std::size_t index) const {
  if ((kind != Kind::Tuple && kind != Kind::List) || index >= items.size()) {
    misplaced(fmt::format("a tuple of over {} items", index));
  }
  return *items[index];
}

const Object& Object::argument(std::size_t index) const {
  if (arguments == nullptr) {
    misplaced("a call");
  }
  return arguments->at(index);
}

Shape Object::lengths() const {
  const Object& listed = is_call_of("torch.Size") ? argument(0) : *this;
  if ((listed.kind != Kind::Tuple && listed.kind != Kind::List) ||
      listed.items.size() > limits::kRank) {
    misplaced("a shape");
  }
  Shape shape;
  for (const Object* length : listed.items) {
    if (length->integer() < 0) {
      misplaced("a length");
    }
    shape.push_back(static_cast<std::uint64_t>(length->integer()));
  }
  return shape;
}

Pickle::Pickle(Cursor& in, std::uint64_t most_objects)
    : blob_(in.blob()), root_(&run_opcodes(in, most_objects, objects_)) {}

std::vector<const Object*> Pickle::persistent_objects() const {
  std::vector<const Object*> found;
  for (const Object& object : objects_) {
    if (object.kind == Kind::Persistent) {
      found.push_back(&object);
    }
  }
  return found;
}

Blob Pickle::bytes_of(const Object& object) const {
  // Python 2 spells a bytearray in the same way.
  if (object.is_call_of("_codecs.encode") || object.is_call_of("builtins.bytearray")) {
    const Object& text = object.argument(0);
    if (text.kind != Kind::Text || !text_of(object.argument(1)).starts_with("latin")) {
      misplaced("Latin-1 text");
    }
    return decode_latin1(bytes_of(text));
  }
  if (object.is_call_of("builtins.bytes") && object.arguments->items.empty()) {
    return Blob::of_text("");
  }
  if (!object.is_text() && object.kind != Kind::Bytes && object.kind != Kind::ByteArray) {
    misplaced("a string of bytes");
  }
  return blob_.part(object.offset, object.size);
}

std::string Pickle::text_of(const Object& object) const {
  if (!object.is_text()) {
    misplaced("text");
  }
  return bytes_of(object).text(limits::kRecordBytes);
}

const Object* Pickle::find(const Object& dict, std::string_view key) const {
  for (std::size_t at = 0;
       (dict.kind == Kind::Dict || dict.kind == Kind::Call) && at < dict.items.size(); at += 2) {
    if (const Object& each = *dict.items[at];
        each.is_text() && each.size == key.size() && text_of(each) == key) {
      return dict.items[at + 1];
    }
  }
  return nullptr;
}

const Object* Pickle::attribute(const Object& instance, std::string_view name) const {
  return instance.state != nullptr ? find(*instance.state, name) : nullptr;
}

}  // namespace ckptdb::formats::pickle
