#include "spool/core/tensor/dtype.h"

namespace spool {

std::string_view to_string(DType dtype) {
  constexpr std::array names = {"bool", "u8", "i32", "i64", "f16", "bf16", "f32", "f64"};
  return names[static_cast<std::size_t>(dtype)];
}

}  // namespace spool
