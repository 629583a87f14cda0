#pragma once

// The "did you mean" at the end of a message about an unknown tensor, node, ref or command. This
// folder is not installed.

#include <cstddef>
#include <string>
#include <string_view>

namespace ckptdb {

/// Finds the name that was most likely meant: a name that is a few typing slips away, or that ends
/// in all of what was typed.
class NameSuggester {
 public:
  /// `mistyped` must outlive this object.
  explicit NameSuggester(std::string_view mistyped);

  void consider(std::string_view name);
  /// The end of a message, "; did you mean 'name'?", or nothing if no name is near.
  [[nodiscard]] std::string suggestion() const;

 private:
  std::string_view mistyped_;
  std::size_t fewest_slips_;  ///< A name must have fewer slips to become `best_`.
  std::string best_;
};

}  // namespace ckptdb
