// The text of the command's JSON.

#include "../../tools/cli/json.hpp"

#include <limits>

#include "support/catch.hpp"

namespace ckptdb::test {
namespace {

using cli::Json;

TEST_CASE("JSON is indented, and has its keys sorted") {
  const Json json{{"z", std::vector<std::uint64_t>{1, UINT64_MAX}},
                  {"b", {{"none", std::optional<int>()}, {"some", std::optional(-1)}}},
                  {"a", Json::Array{Json::Array(), Json::Object(), true}}};
  CHECK(json.text() == R"({
  "a": [
    [],
    {},
    true
  ],
  "b": {
    "none": null,
    "some": -1
  },
  "z": [
    1,
    18446744073709551615
  ]
})");
}

TEST_CASE("JSON's text is ASCII, with a replacement for each piece that is not UTF-8") {
  CHECK(Json("a/\"\\\b\f\n\r\t\x1b\x7f").text() == R"("a/\"\\\b\f\n\r\t\u001b\u007f")");
  CHECK(Json(std::string(1, '\0')).text() == R"("\u0000")");
  CHECK(Json("é€😀").text() == R"("\u00e9\u20ac\ud83d\ude00")");
  CHECK(Json("\xe2\x82x\xff\xf0\x9f").text() == R"("\ufffdx\ufffd\ufffd")");
  // A surrogate, an overlong form, and a code past the last.
  for (const char* text : {"\xed\xb2\x80", "\xe0\x9f\xbf", "\xf4\x90\x80"}) {
    CHECK(Json(text).text() == R"("\ufffd\ufffd\ufffd")");
  }
}

TEST_CASE("a float in JSON has a point or an exponent, and reads back exactly") {
  for (const std::string text :
       {"0.0", "-0.0", "3.0", "-12.5", "0.1", "0.0001", "1e-05", "1.5e-07", "100000000000000.0",
        "1e+16", "5e-324", "2.2250738585072014e-308", "1.7976931348623157e+308",
        "0.0374641939997673", "0.005723090842366219"}) {
    CHECK(Json(std::strtod(text.c_str(), nullptr)).text() == text);
  }
  CHECK(Json(std::numeric_limits<double>::quiet_NaN()).text() == "null");
  CHECK(cli::json_of(-std::numeric_limits<double>::infinity()).text() == R"("-inf")");
}

}  // namespace
}  // namespace ckptdb::test
