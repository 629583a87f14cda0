#include "objects.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cerrno>

#include "ckptdb/error.hpp"
#include "records.hpp"

namespace ckptdb::python {
namespace {

/// Runs `request` with the GIL. The engine acts on a failure, and so needs it as its own Error.
template <typename Request>
auto asking_python(const Request& request) {
  if (Py_IsInitialized() == 0) {
    throw Error(ECANCELED, {}, "cannot reach a bucket once Python has exited");
  }
  const GilHeld held;
  const nb::error_scope unrelated;  // A lease may end while an exception is on its way.
  try {
    return request();
  } catch (const nb::python_error& error) {
    const nb::object errors = nb::module_::import_("ckptdb._errors");
    if (!error.matches(errors.attr("Error"))) {
      throw;
    }
    const nb::object fields = call(errors.attr("to_native"), error.value());
    const auto code = static_cast<ErrorCode>(nb::cast<int>(fields[0]));
    throw code == ErrorCode::Storage
        ? Error(nb::cast<int>(fields[2]), to_text(fields[3]), to_text(fields[1]))
        : Error(code, to_text(fields[1]));
  }
}

/// The engine's memory, for the length of one call. A traceback may keep the view for longer.
class BorrowedView {
 public:
  explicit BorrowedView(std::span<std::byte> memory)
      : view_(nb::steal(PyMemoryView_FromMemory(reinterpret_cast<char*>(memory.data()),
                                                std::ssize(memory), PyBUF_WRITE))) {
    if (!view_) {
      throw nb::python_error();
    }
  }
  BorrowedView(const BorrowedView&) = delete;
  BorrowedView& operator=(const BorrowedView&) = delete;
  ~BorrowedView() {
    Py_XDECREF(PyObject_CallMethod(view_.ptr(), "release", nullptr));
    PyErr_Clear();
  }

  [[nodiscard]] nb::handle view() const { return view_; }

 private:
  nb::object view_;
};

class PythonUpload final : public ObjectStore::Upload {
 public:
  explicit PythonUpload(nb::object upload) : upload_(upload.release()) {}
  PythonUpload(const PythonUpload&) = delete;
  PythonUpload& operator=(const PythonUpload&) = delete;
  ~PythonUpload() override {
    if (Py_IsInitialized() != 0) {
      const GilHeld held;
      upload_.dec_ref();
    }
  }

  /// The bytes are copied, since a client goes on sending them after the call.
  void append(std::span<const std::byte> bytes) override {
    asking_python([&] {
      const nb::bytes copy(nullptr, bytes.size());
      auto* memory = reinterpret_cast<std::byte*>(PyBytes_AsString(copy.ptr()));
      without_gil([&] { std::ranges::copy(bytes, memory); });
      call(upload_.attr("append"), copy);
    });
  }

  void finish() override {
    asking_python([&] { call(upload_.attr("finish")); });
  }

 private:
  nb::handle upload_;
};

class PythonObjects final : public ObjectStore {
 public:
  explicit PythonObjects(nb::handle client) : client_(share_with_engine(client)) {}

  std::optional<Reply> read(const std::string& name, std::uint64_t offset,
                            std::span<std::byte> out) override {
    return asking_python([&] {
      const BorrowedView memory(out);
      const auto reply = nb::cast<std::optional<std::pair<std::size_t, std::string>>>(
          call(method("read"), from_text(name), nb::int_(offset), memory.view()));
      return reply ? std::optional(Reply{reply->first, reply->second}) : std::nullopt;
    });
  }

  std::optional<std::uint64_t> size_of(const std::string& name) override {
    return asking_python([&] {
      return nb::cast<std::optional<std::uint64_t>>(call(method("size_of"), from_text(name)));
    });
  }

  std::map<std::string, Entry> list(const std::string& folder) override {
    return asking_python([&] {
      using Listing = std::map<std::string, std::pair<std::uint64_t, std::string>>;
      std::map<std::string, Entry> entries;
      for (const auto& [name, entry] :
           nb::cast<Listing>(call(method("entries_in"), from_text(folder)))) {
        entries.emplace(name, Entry{entry.first, entry.second});
      }
      return entries;
    });
  }

  std::unique_ptr<Upload> upload(const std::string& name) override {
    return asking_python(
        [&] { return std::make_unique<PythonUpload>(call(method("upload"), from_text(name))); });
  }

  bool create(const std::string& name, std::span<const std::byte> bytes) override {
    return asking_python([&] {
      return nb::cast<bool>(
          call(method("create"), from_text(name), nb::bytes(bytes.data(), bytes.size())));
    });
  }

  void remove(std::span<const std::string> names) override {
    asking_python([&] { call(method("remove"), from_texts({names.begin(), names.end()})); });
  }

 private:
  [[nodiscard]] nb::object method(const char* name) const {
    return nb::handle(client_.get()).attr(name);
  }

  std::shared_ptr<PyObject> client_;
};

}  // namespace

decltype(OpenOptions::connect) to_connect(nb::handle connect) {
  if (connect.is_none()) {
    return nullptr;
  }
  return [function = share_with_engine(connect)](const std::string& url) {
    return asking_python(
        [&] { return std::make_shared<PythonObjects>(call(function.get(), from_text(url))); });
  };
}

Download hub_client() {
  return [](const std::string& repository, const std::string& revision, const ChooseFiles& choose) {
    return asking_python([&] {
      const nb::object hub = nb::module_::import_("ckptdb._hub");
      const nb::object model = call(hub.attr("Model"), from_text(repository), from_text(revision));
      std::vector<FolderEntry> files;
      for (const auto& [name, size] :
           nb::cast<std::map<std::string, std::uint64_t>>(model.attr("sizes"))) {
        files.push_back({name, size});
      }
      return nb::cast<std::filesystem::path>(
          call(model.attr("download"), from_texts(choose(files))));
    });
  };
}

}  // namespace ckptdb::python
