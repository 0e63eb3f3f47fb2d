// Functions for test_dlpack.py to call. They hold one tensor at a time.

#include <spool/core/files/dlpack.h>
#include <spool/core/runtime/runtime.h>
#include <spool/layers/elementwise.h>

namespace {

spool::Tensor held;
std::string refusal;

}  // namespace

extern "C" {

/// Null, or why the array was refused.
const char* hold(DLManagedTensor* array) try {
  held = spool::from_dlpack(array);
  return nullptr;
} catch (const spool::Error& error) {
  refusal = error.what();
  return refusal.c_str();
}

void let_go() { held = {}; }
void double_in_place() { held.assign(held + held); }
DLManagedTensor* share() { return spool::to_dlpack(held); }
DLManagedTensor* share_clone() { return spool::to_dlpack(held.clone()); }
std::int64_t bytes_in_use() { return spool::Runtime::current().memory().in_use; }
}
