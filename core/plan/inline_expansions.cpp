// An outer product is far larger than its factors. Computing it again wherever it is read is
// cheaper than storing it, as for the gradients of a weight for each sample.

#include <algorithm>

#include "spool/core/formula/prune.h"
#include "spool/core/plan/fused_formula.h"
#include "spool/core/plan/passes.h"

namespace spool::detail {
namespace {

/// A smaller result stays in the cache anyway.
constexpr std::int64_t fewest_elements = 1 << 17;
constexpr std::int64_t least_expansion = 8;
constexpr std::int64_t most_work_each = 8;

bool is_cheap_expansion(const Plan& plan, const Call& call) {
  if (!call.is_map() || call.may_fail || call.map().formula->has_rows() || call.outputs.size() != 1)
    return false;
  const Access& output = call.outputs[0];
  const std::int64_t count = call.map().shape->count();
  std::int64_t read = 0;
  for (const Access& input : call.inputs) read += input.has_data() ? input.shape().count() : 0;
  return output.request == Request::write && count >= fewest_elements &&
         plan.buffers[output.buffer].role == Buffer::Role::temporary &&
         read * least_expansion <= count && work_of(call) <= most_work_each * count;
}

/// `reader`, computing the result of `source` by itself; or nothing if it cannot.
std::optional<Call> inlined(Plan& plan, const Call& source, const Call& reader) {
  const int buffer = source.outputs[0].buffer;
  FusedFormula fused;
  if (!reader.is_map() || reader.map().shape != source.map().shape ||
      reader.map().is_update != source.map().is_update ||
      std::ranges::count(reader.outputs, buffer, &Access::buffer) > 0 || !fused.append(source) ||
      !fused.append(reader))
    return std::nullopt;
  Call call = std::move(fused).finish(plan);
  if (std::ranges::count(call.inputs, buffer, &Access::buffer) > 0) return std::nullopt;
  const std::uint64_t all_inputs = (std::uint64_t{1} << call.inputs.size()) - 1;
  const ir::Program program =
      prune(call.map().formula->program(), ~std::uint64_t{1}, all_inputs).program;
  call.map().formula = plan.formula(program);
  call.outputs.erase(call.outputs.begin());
  if (call.map().formula->has_rows() != reader.map().formula->has_rows()) return std::nullopt;
  return call;
}

}  // namespace

void inline_expansions(Plan& plan) {
  std::vector<std::vector<std::size_t>> users(plan.buffers.size());
  std::vector<std::size_t> last_write(plan.buffers.size());
  for (std::size_t place = 0; place < plan.calls.size(); ++place) {
    plan.calls[place].for_each_access([&](const Access& access) {
      std::vector<std::size_t>& known = users[access.buffer];
      if (known.empty() || known.back() != place) known.push_back(place);
      if (access.request != Request::skip) last_write[access.buffer] = place;
    });
  }

  for (std::size_t place = 0; place < plan.calls.size(); ++place) {
    const Call& source = plan.calls[place];
    if (!is_cheap_expansion(plan, source)) continue;
    const std::vector<std::size_t>& all = users[source.outputs[0].buffer];
    const auto changes_later = [&](const Access& input) {
      return input.has_data() && last_write[input.buffer] >= place;
    };
    if (all.front() != place || std::ranges::any_of(source.inputs, changes_later)) continue;
    std::vector<Call> readers;
    for (const std::size_t reader : std::span(all).subspan(1)) {
      std::optional<Call> call = inlined(plan, source, plan.calls[reader]);
      if (!call) break;
      readers.push_back(*std::move(call));
    }
    // The source is now dead, if every reader could take it in.
    for (std::size_t n = 0; readers.size() + 1 == all.size() && n < readers.size(); ++n)
      plan.calls[all[n + 1]] = std::move(readers[n]);
  }
}

}  // namespace spool::detail
