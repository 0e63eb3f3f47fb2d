#include <algorithm>

#include "spool/core/plan/hazards.h"
#include "spool/core/plan/passes.h"

namespace spool::detail {
namespace {

/// Each new piece of a buffer is compared with all before it.
constexpr std::size_t most_pieces = 16;

/// A buffer of f32 that holds one number, apart from the pieces written since.
struct Fill {
  std::size_t call;
  Access number;
  std::vector<Access> pieces{};
  std::int64_t written = 0;  // in bytes
  bool is_read = false;

  /// Pieces that follow each other in memory, as time steps do, count as one.
  void add(Plan& plan, Access piece) {
    const auto is_run = [](const Access& x) {
      return x.variable == nullptr && x.bytes().size() == x.shape().count() * size_of(DType::f32);
    };
    written += piece.shape().count() * size_of(DType::f32);
    if (!pieces.empty() && is_run(piece) && is_run(pieces.back())) {
      const Bytes a = piece.bytes();
      const Bytes b = pieces.back().bytes();
      if (a.begin == b.end || b.begin == a.end) {
        const std::int64_t count = (a.size() + b.size()) / size_of(DType::f32);
        piece = {plan.geometry(DType::f32, {count}, {1}), std::min(a.begin, b.begin), piece.buffer};
        pieces.pop_back();
      }
    }
    pieces.push_back(piece);
  }

  bool holds_number_at(const Access& access) const {
    return access.dtype() == DType::f32 && pieces.size() < most_pieces &&
           std::ranges::none_of(
               pieces, [&](const Access& piece) { return may_overlap(piece, access); });
  }
};

bool is_fill(const Plan& plan, const Call& call) {
  if (!call.is_map() || call.map().formula->program().code.size() != 1 || call.inputs.size() != 1 ||
      call.inputs[0].number == nullptr || call.outputs.size() != 1)
    return false;
  const Access& output = call.outputs[0];
  return output.request == Request::write && output.dtype() == DType::f32 &&
         plan.buffers[output.buffer].role == Buffer::Role::temporary && is_whole(plan, output);
}

bool is_zero(const Access& number, const Access& /*none*/) { return number.number->real() == 0; }

}  // namespace

void fold_fills(Plan& plan) {
  std::unordered_map<int, Fill> fills;
  for (std::size_t place = 0; place < plan.calls.size(); ++place) {
    Call& call = plan.calls[place];
    for (Access& input : call.inputs) {
      const auto found = fills.find(input.buffer);
      if (found == fills.end()) continue;
      Fill& fill = found->second;
      if (takes_numbers(call) && fill.holds_number_at(input)) {
        input = fill.number;
      } else {
        fill.is_read = true;
      }
    }
    for (Access& output : call.outputs) {
      const auto found = fills.find(output.buffer);
      if (found == fills.end()) continue;
      Fill& fill = found->second;
      if (!(call.is_map() || call.is_product()) || !fill.holds_number_at(output) ||
          (output.request == Request::add && !ask(fill.number, {}, is_zero))) {
        fills.erase(found);
        continue;
      }
      output.request = Request::write;
      fill.add(plan, output);
      if (fill.written < plan.buffers[output.buffer].reach.size()) continue;
      if (!fill.is_read) plan.calls[fill.call].outputs[0] = {};
      fills.erase(found);
    }
    if (is_fill(plan, call)) {
      fills.insert_or_assign(call.outputs[0].buffer,
                             Fill{place, plan.rounded_number(call.inputs[0])});
    }
  }
}

}  // namespace spool::detail
