#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "ckptdb/internal/parse_number.hpp"
#include "pickle/opcodes.hpp"
#include "pickle/reader.hpp"

namespace ckptdb::formats::pickle {
namespace {

constexpr std::uint64_t kOpcodesForEachObject = 4;
constexpr std::size_t kLongestName = 1024;

std::string modern_name(std::string module, const std::string& name) {
  if (module == "__builtin__") {
    module = "builtins";
  } else if (module == "copy_reg") {
    module = "copyreg";
  } else if (module.starts_with("numpy._core")) {
    module.erase(6, 1);
  }
  return module + "." + name;
}

class Unpickler {
 public:
  Unpickler(Cursor& in, std::uint64_t most_objects, std::deque<Object>& objects)
      : in_(in), most_objects_(most_objects), objects_(objects) {}

  const Object& run() {
    for (std::uint64_t count = 0;
         count < kOpcodesForEachObject * most_objects_ && objects_.size() < most_objects_;
         ++count) {
      const auto op = in_.fixed<Op>();
      if (op == Op::Stop) {
        return *pop();
      }
      if (!push_value(op) && !build_container(op) && !refer(op) && !call(op)) {
        malformed(
            "the opcode {:#04x} before byte {} is none of pickle's protocols 2 to 5, or not for "
            "data",
            static_cast<unsigned>(op), in_.position());
      }
    }
    unsupported("it holds over {} values outside tensors", most_objects_);
  }

 private:
  // Each of these four returns whether the opcode is one of its own.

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
        return push_small(in_.fixed<std::uint8_t>());
      case Op::Int:
        return push_decimal(line());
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
        return push_persistent(*pop());
      case Op::Global: {
        const std::string module = line();
        return push_global(module, line());
      }
      case Op::StackGlobal: {
        const auto names = pop_last(2);
        return push_global(short_text(*names[0]), short_text(*names[1]));
      }
      default:
        return false;
    }
    return true;
  }

  bool call(Op op) {
    switch (op) {
      case Op::Reduce:
      case Op::NewObj: {
        const auto parts = pop_last(2);
        return push_call(*parts[0], *parts[1]);
      }
      case Op::NewObjEx: {
        const auto parts = pop_last(3);
        return push_call(*parts[0], tuple_of({parts[1], parts[2]}));
      }
      case Op::Obj: {
        const auto parts = pop_to_mark();
        expect(!parts.empty());
        return push_call(*parts[0], tuple_of({parts.begin() + 1, parts.end()}));
      }
      case Op::Build: {
        const Object* state = pop();
        expect(top()->kind == Kind::Call);
        top()->state = state;
        return true;
      }
      default:
        return false;
    }
  }

  /// Python spells some things as calls of its helpers. They are recorded as what they stand for.
  bool push_call(Object& callee, Object& arguments) {
    expect(arguments.kind == Kind::Tuple);
    if (callee.kind != Kind::Global) {
      return push({.kind = Kind::Call,
                   .value = "operator.call",
                   .arguments = &tuple_of({&callee, &arguments})});
    }
    const std::string& name = callee.name();
    const std::vector<Object*>& given = arguments.items;
    const bool starts_with_class = !given.empty() && given[0]->kind == Kind::Global;
    if (name == "builtins.getattr" && starts_with_class && given.size() == 2 &&
        given[1]->is_text()) {
      return push_global(given[0]->name(), short_text(*given[1]));
    }
    if (name == "copyreg._reconstructor" && starts_with_class && given.size() == 3) {
      return push({.kind = Kind::Call,
                   .value = given[0]->value,
                   .arguments = given[2]->is_none() ? &tuple_of({}) : &tuple_of({given[2]})});
    }
    if (name == "collections.OrderedDict" && given.size() == 1 && given[0]->kind == Kind::List) {
      return push({.kind = Kind::Call,
                   .value = callee.value,
                   .items = take_pairs(*given[0]),
                   .arguments = &tuple_of({})});
    }
    return push({.kind = Kind::Call, .value = callee.value, .arguments = &arguments});
  }

  /// Python 2 gives an OrderedDict its pairs as a list, which it makes for just that.
  std::vector<Object*> take_pairs(Object& pairs) const {
    std::vector<Object*> items;
    for (const Object* pair : std::exchange(pairs.items, {})) {
      expect(pair->items.size() == 2);
      items.insert(items.end(), pair->items.begin(), pair->items.end());
    }
    return items;
  }

  /// PyTorch's legacy form keeps the source of a module's class outside the pickle, and has the
  /// class itself in the id.
  bool push_persistent(const Object& id) {
    if (id.items.size() == 4 && id.items[1]->kind == Kind::Global && id.items[0]->is_text() &&
        short_text(*id.items[0]) == "module") {
      stack_.push_back(id.items[1]);
      return true;
    }
    return push({.kind = Kind::Persistent, .arguments = &id});
  }

  Object& tuple_of(std::vector<Object*> items) {
    return objects_.emplace_back(Object{.kind = Kind::Tuple, .items = std::move(items)});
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

  /// A large pickle is mostly a few small integers, over and over.
  bool push_small(std::uint8_t number) {
    if (small_.at(number) == nullptr) {
      small_.at(number) = &objects_.emplace_back(Object{Kind::Scalar, std::int64_t{number}});
    }
    stack_.push_back(small_.at(number));
    return true;
  }

  /// Python 2 writes an int of over 32 bits as text.
  bool push_decimal(const std::string& text) {
    const auto number = parse_number<std::int64_t>(text);
    expect(number.has_value());
    return push_scalar(number.value());
  }

  bool push_long(std::uint64_t size) { return push_scalar(BigInt{copy_of(in_.text(size))}); }

  template <typename Length>
  bool push_run(Kind kind) {
    const std::uint64_t size = in_.fixed<Length>();
    in_.skip(size);
    return push({.kind = kind, .offset = in_.position() - size, .size = size});
  }

  bool push_global(const std::string& module, const std::string& name) {
    std::string whole = modern_name(module, name);
    expect(whole.size() <= 2 * kLongestName && is_utf8(whole));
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
    expect(object.is_text() && object.size <= kLongestName);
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
    Object* container = top();
    expect((container->kind == kind || container->kind == Kind::Call) &&
           (!is_dict || items.size() % 2 == 0));
    if (container->kind == Kind::Call && !is_dict) {
      if (container->appended == nullptr) {
        container->appended = &objects_.emplace_back(Object{Kind::List});
      }
      container = container->appended;
    }
    container->items.insert(container->items.end(), items.begin(), items.end());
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
  std::uint64_t most_objects_;
  std::deque<Object>& objects_;
  std::vector<Object*> stack_;
  std::vector<std::size_t> marks_;
  std::vector<Object*> memo_;
  std::array<Object*, 256> small_{};
};

}  // namespace

const Object& run_opcodes(Cursor& in, std::uint64_t most_objects, std::deque<Object>& objects) {
  return Unpickler(in, most_objects, objects).run();
}

}  // namespace ckptdb::formats::pickle
