// A product of a few rows is fastest with its right factor laid out by rows, and a linear layer's
// weight comes by columns.

#include <algorithm>

#include "spool/core/plan/hazards.h"
#include "spool/core/plan/passes.h"

namespace spool::detail {
namespace {

constexpr std::size_t fewest_uses = 8;

bool wants_rows(const Call& call) {
  if (!call.is_product() || call.inputs[1].shape().rank() != 2) return false;
  // The thinnest products are dot products, which like columns as well.
  return call.inputs[0].shape()[0] > 1 && call.inputs[1].shape()[1] > 1 &&
         call.inputs[1].strides()[1] != 1;
}

}  // namespace

void transpose_weights(Plan& plan, const PassOptions& options) {
  std::vector<std::vector<std::size_t>> users;  // of one matrix, while it stays the same
  std::vector<int> latest(plan.buffers.size(), -1);
  for (std::size_t place = 0; place < plan.calls.size(); ++place) {
    const Call& call = plan.calls[place];
    if (wants_rows(call)) {
      int& known = latest[call.inputs[1].buffer];
      if (known < 0 || !is_same(plan.calls[users[known][0]].inputs[1], call.inputs[1])) {
        known = static_cast<int>(users.size());
        users.emplace_back();
      }
      users[known].push_back(place);
    }
    for (const Access& output : call.outputs) {
      if (output.has_data()) latest[output.buffer] = -1;
    }
  }

  std::unordered_map<std::size_t, std::vector<Call>> replacements;
  std::int64_t room = options.live_bytes / 8;
  for (const std::vector<std::size_t>& places : users) {
    const Access matrix = plan.calls[places[0]].inputs[1];
    const std::int64_t bytes = matrix.shape().count() * size_of(matrix.dtype());
    if (places.size() < fewest_uses || bytes > room) continue;
    room -= bytes;
    const Access by_rows = plan.add_temporary(matrix.dtype(), matrix.shape());
    for (const std::size_t place : places) plan.calls[place].inputs[1] = by_rows.as_input();
    replacements[places[0]] = {plan.copy_call(matrix, by_rows), plan.calls[places[0]]};
  }
  plan.replace(std::move(replacements));
}

}  // namespace spool::detail
