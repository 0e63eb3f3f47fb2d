#pragma once

#include <array>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>

#include "spool/core/error.h"

namespace spool {

/// Where a tensor lives: a backend's name and an optional index, as in `"cpu"` or `"cuda:1"`.
class Device {
 public:
  /// The host.
  constexpr Device() = default;
  Device(std::string_view name);
  Device(const char* name) : Device(std::string_view(name)) {}
  Device(const std::string& name) : Device(std::string_view(name)) {}

  /// Such as "cuda".
  std::string_view backend() const { return backend_.data(); }
  /// Which of that backend's devices it is; 0 if none was named.
  int index() const { return index_; }
  /// Whether it is the CPU.
  bool is_host() const { return *this == Device(); }

  /// Whether the backend and the index are the same.
  friend bool operator==(const Device& a, const Device& b) {
    static_assert(std::has_unique_object_representations_v<Device>);
    return std::memcmp(&a, &b, sizeof a) == 0;
  }

 private:
  std::array<char, 12> backend_ = {'c', 'p', 'u'};
  int index_ = 0;
};

/// Its name, as the constructor takes it.
std::string to_string(const Device& device);

}  // namespace spool

template <>
struct fmt::formatter<spool::Device> : spool::detail::ToStringFormatter {};
