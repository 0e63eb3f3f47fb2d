#include "spool/core/tensor/storage.h"

namespace spool::detail {
namespace {

thread_local int ignoring_losses = 0;

}  // namespace

IgnoreLosses::IgnoreLosses() { ++ignoring_losses; }
IgnoreLosses::~IgnoreLosses() { --ignoring_losses; }

void refuse_read_only() {
  fail(
      "the tensor is read-only, since it borrows const memory or its elements overlap; write to a "
      "clone");
}

void count_loss(Storage& storage) noexcept {
  if (ignoring_losses == 0) storage.losses.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace spool::detail
