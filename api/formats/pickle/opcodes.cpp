#include <algorithm>
#include <bit>

#include "pickle/reader.hpp"

namespace ckptdb::formats::pickle {
namespace {

/// Enough for half a million tensors, and it bounds the memory that a small file can claim.
constexpr std::uint64_t kMostOpcodes = 20'000'000;
constexpr std::uint64_t kMostObjects = 8'000'000;
constexpr std::size_t kLongestName = 256;

std::string modern_name(std::string module, const std::string& name) {
  if (module == "__builtin__") {
    module = "builtins";
  } else if (module.starts_with("numpy._core")) {
    module.erase(6, 1);
  }
  return module + "." + name;
}

/// Python's opcodes of protocols 2 to 5, under their names there.
enum class Op : std::uint8_t {
  Mark = '(',
  Stop = '.',
  Pop = '0',
  PopMark = '1',
  Dup = '2',
  BinFloat = 'G',
  BinInt = 'J',
  BinInt1 = 'K',
  BinInt2 = 'M',
  None = 'N',
  BinPersId = 'Q',
  Reduce = 'R',
  BinString = 'T',
  ShortBinString = 'U',
  BinUnicode = 'X',
  Append = 'a',
  Build = 'b',
  Global = 'c',
  Appends = 'e',
  BinGet = 'h',
  LongBinGet = 'j',
  BinPut = 'q',
  LongBinPut = 'r',
  SetItem = 's',
  Tuple = 't',
  SetItems = 'u',
  EmptyList = ']',
  EmptyTuple = ')',
  EmptyDict = '}',
  BinBytes = 'B',
  ShortBinBytes = 'C',
  Proto = 0x80,
  NewObj = 0x81,
  Tuple1 = 0x85,
  Tuple2 = 0x86,
  Tuple3 = 0x87,
  NewTrue = 0x88,
  NewFalse = 0x89,
  Long1 = 0x8a,
  Long4 = 0x8b,
  ShortBinUnicode = 0x8c,
  BinUnicode8 = 0x8d,
  BinBytes8 = 0x8e,
  EmptySet = 0x8f,
  AddItems = 0x90,
  FrozenSet = 0x91,
  StackGlobal = 0x93,
  Memoize = 0x94,
  Frame = 0x95,
  ByteArray8 = 0x96,
};

class Unpickler {
 public:
  Unpickler(Cursor& in, const IsAllowed& is_allowed, std::deque<Object>& objects)
      : in_(in), is_allowed_(is_allowed), objects_(objects) {}

  const Object& run() {
    for (std::uint64_t count = 0; count < kMostOpcodes && objects_.size() < kMostObjects; ++count) {
      const auto op = in_.fixed<Op>();
      if (op == Op::Stop) {
        return *pop();
      }
      if (!push_value(op) && !build_container(op) && !refer(op)) {
        malformed(
            "the opcode {:#04x} before byte {} is none of pickle's protocols 2 to 5, or not for "
            "data",
            static_cast<unsigned>(op), in_.position());
      }
    }
    unsupported("it holds over {} values outside tensors", kMostObjects);
  }

 private:
  // Each of these three returns whether the opcode is one of its own.

  bool push_value(Op op) {
    switch (op) {
      case Op::None:
        return push_scalar(None());
      case Op::NewTrue:
        return push_scalar(true);
      case Op::NewFalse:
        return push_scalar(false);
      case Op::BinInt:
        return push_scalar(in_.fixed<std::int32_t>());
      case Op::BinInt1:
        return push_scalar(std::int64_t{in_.fixed<std::uint8_t>()});
      case Op::BinInt2:
        return push_scalar(std::int64_t{in_.fixed<std::uint16_t>()});
      case Op::Long1:
        return push_long(in_.fixed<std::uint8_t>());
      case Op::Long4:
        return push_long(in_.fixed<std::uint32_t>());
      case Op::BinFloat:
        return push_scalar(std::bit_cast<double>(__builtin_bswap64(in_.fixed<std::uint64_t>())));
      case Op::ShortBinUnicode:
        return push_run<std::uint8_t>(Kind::Text);
      case Op::BinUnicode:
        return push_run<std::uint32_t>(Kind::Text);
      case Op::BinUnicode8:
        return push_run<std::uint64_t>(Kind::Text);
      case Op::ShortBinString:
        return push_run<std::uint8_t>(Kind::OldText);
      case Op::BinString:
        return push_run<std::uint32_t>(Kind::OldText);
      case Op::ShortBinBytes:
        return push_run<std::uint8_t>(Kind::Bytes);
      case Op::BinBytes:
        return push_run<std::uint32_t>(Kind::Bytes);
      case Op::BinBytes8:
        return push_run<std::uint64_t>(Kind::Bytes);
      case Op::ByteArray8:
        return push_run<std::uint64_t>(Kind::ByteArray);
      default:
        return false;
    }
  }

  bool build_container(Op op) {
    switch (op) {
      case Op::EmptyList:
        return push({Kind::List});
      case Op::EmptyDict:
        return push({Kind::Dict});
      case Op::EmptySet:
        return push({Kind::Set});
      case Op::EmptyTuple:
        return push({Kind::Tuple});
      case Op::Tuple1:
        return push({.kind = Kind::Tuple, .items = pop_last(1)});
      case Op::Tuple2:
        return push({.kind = Kind::Tuple, .items = pop_last(2)});
      case Op::Tuple3:
        return push({.kind = Kind::Tuple, .items = pop_last(3)});
      case Op::Tuple:
        return push({.kind = Kind::Tuple, .items = pop_to_mark()});
      case Op::FrozenSet:
        return push({.kind = Kind::FrozenSet, .items = pop_to_mark()});
      case Op::Append:
        return extend(Kind::List, pop_last(1));
      case Op::Appends:
        return extend(Kind::List, pop_to_mark());
      case Op::SetItem:
        return extend(Kind::Dict, pop_last(2));
      case Op::SetItems:
        return extend(Kind::Dict, pop_to_mark());
      case Op::AddItems:
        return extend(Kind::Set, pop_to_mark());
      default:
        return false;
    }
  }

  bool refer(Op op) {
    switch (op) {
      case Op::Proto:
        in_.skip(1);
        break;
      case Op::Frame:
        in_.skip(8);
        break;
      case Op::Mark:
        marks_.push_back(stack_.size());
        break;
      case Op::Pop:
        pop();
        break;
      case Op::PopMark:
        pop_to_mark();
        break;
      case Op::Dup:
        stack_.push_back(top());
        break;
      case Op::BinPut:
        remember(in_.fixed<std::uint8_t>());
        break;
      case Op::LongBinPut:
        remember(in_.fixed<std::uint32_t>());
        break;
      case Op::Memoize:
        remember(memo_.size());
        break;
      case Op::BinGet:
        recall(in_.fixed<std::uint8_t>());
        break;
      case Op::LongBinGet:
        recall(in_.fixed<std::uint32_t>());
        break;
      case Op::BinPersId:
        return push({.kind = Kind::Persistent, .arguments = pop()});
      case Op::Global: {
        const std::string module = line();
        return push_global(module, line());
      }
      case Op::StackGlobal: {
        const auto names = pop_last(2);
        return push_global(short_text(*names[0]), short_text(*names[1]));
      }
      case Op::Reduce:
      case Op::NewObj: {
        const auto parts = pop_last(2);
        expect(parts[0]->kind == Kind::Global && parts[1]->kind == Kind::Tuple);
        return push({.kind = Kind::Call, .value = parts[0]->value, .arguments = parts[1]});
      }
      case Op::Build: {
        const Object* state = pop();
        expect(top()->kind == Kind::Call);
        top()->state = state;
        break;
      }
      default:
        return false;
    }
    return true;
  }

  void expect(bool is_sound) const {
    if (!is_sound) {
      malformed("the opcode before byte {} does not fit what comes before it", in_.position());
    }
  }

  bool push(Object object) {
    stack_.push_back(&objects_.emplace_back(std::move(object)));
    return true;
  }

  bool push_scalar(Value value) { return push({Kind::Scalar, std::move(value)}); }

  bool push_long(std::uint64_t size) { return push_scalar(BigInt{copy_of(in_.text(size))}); }

  template <typename Length>
  bool push_run(Kind kind) {
    const std::uint64_t size = in_.fixed<Length>();
    in_.skip(size);
    return push({.kind = kind, .offset = in_.position() - size, .size = size});
  }

  bool push_global(const std::string& module, const std::string& name) {
    std::string whole = modern_name(module, name);
    if (!is_allowed_(whole)) {
      unsupported(
          "it holds or calls {}, and only plain data is read; save a state_dict, or numbers and "
          "strings, in its place",
          quote(whole));
    }
    return push({Kind::Global, std::move(whole)});
  }

  std::string line() {
    std::string text;
    for (char letter = 0; (letter = in_.fixed<char>()) != '\n'; text += letter) {
      expect(text.size() < kLongestName);
    }
    return text;
  }

  [[nodiscard]] std::string short_text(const Object& object) const {
    expect(object.kind == Kind::Text && object.size <= kLongestName);
    return in_.blob().part(object.offset, object.size).text(kLongestName);
  }

  [[nodiscard]] std::size_t height() const {
    return stack_.size() - (marks_.empty() ? 0 : marks_.back());
  }

  [[nodiscard]] Object* top() const {
    expect(height() > 0);
    return stack_.back();
  }

  Object* pop() { return pop_last(1)[0]; }

  std::vector<Object*> pop_last(std::size_t count) {
    expect(height() >= count);
    std::vector<Object*> last(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return last;
  }

  std::vector<Object*> pop_to_mark() {
    expect(!marks_.empty());
    auto items = pop_last(height());
    marks_.pop_back();
    return items;
  }

  bool extend(Kind kind, const std::vector<Object*>& items) {
    const bool is_dict = kind == Kind::Dict;
    expect((top()->kind == kind || (is_dict && top()->kind == Kind::Call)) &&
           (!is_dict || items.size() % 2 == 0));
    top()->items.insert(top()->items.end(), items.begin(), items.end());
    return true;
  }

  /// Picklers number what they remember from 0, or in Python 2 from 1.
  void remember(std::uint64_t number) {
    expect(number <= memo_.size() + 1);
    memo_.resize(std::max<std::size_t>(memo_.size(), number + 1));
    memo_[number] = top();
  }

  void recall(std::uint64_t number) {
    expect(number < memo_.size() && memo_[number] != nullptr);
    stack_.push_back(memo_[number]);
  }

  Cursor& in_;
  const IsAllowed& is_allowed_;
  std::deque<Object>& objects_;
  std::vector<Object*> stack_;
  std::vector<std::size_t> marks_;
  std::vector<Object*> memo_;
};

}  // namespace

const Object& run_opcodes(Cursor& in, const IsAllowed& is_allowed, std::deque<Object>& objects) {
  return Unpickler(in, is_allowed, objects).run();
}

}  // namespace ckptdb::formats::pickle
