#pragma once

#include <string>
#include <type_traits>

namespace spool {

/// A file's name: a string or a std::filesystem::path. It spares every program <filesystem>.
class Path {
 public:
  template <class Name>
    requires std::is_convertible_v<const Name&, std::string>
  Path(const Name& name) : name_(name) {}

  /// The name as text.
  const std::string& string() const { return name_; }

 private:
  std::string name_;
};

}  // namespace spool
