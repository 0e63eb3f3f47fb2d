#include "spool/core/tensor/device.h"

#include <charconv>

namespace spool {

Device::Device(std::string_view name) : backend_{} {
  const std::string_view backend = name.substr(0, name.find(':'));
  bool valid = !backend.empty() && backend.size() < backend_.size();
  if (backend.size() < name.size()) {
    const char* end = name.data() + name.size();
    const auto [stop, error] = std::from_chars(name.data() + backend.size() + 1, end, index_);
    valid = valid && error == std::errc() && stop == end && index_ >= 0;
  }
  if (!valid)
    fail("'{}' is not a device: expected NAME or NAME:INDEX, with at most 11 letters", name);
  backend.copy(backend_.data(), backend.size());
}

std::string to_string(const Device& device) {
  if (device.index() == 0) return std::string(device.backend());
  return fmt::format("{}:{}", device.backend(), device.index());
}

}  // namespace spool
