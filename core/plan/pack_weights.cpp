// A product is fastest when its right factor lies in panels of a few columns, each by rows, and it
// makes such a copy for itself. Where time steps or grains share a weight, the plan makes one copy,
// and each product becomes a batch with an item for each panel.

#include <algorithm>
#include <map>

#include "spool/core/backend/amx.h"
#include "spool/core/plan/hazards.h"
#include "spool/core/plan/passes.h"

namespace spool::detail {
namespace {

constexpr std::size_t fewest_readers = 4;
constexpr std::int64_t panel_columns = 64;

bool wants_panels(const Call& call) {
  if (!call.is_product() || call.inputs[1].shape().rank() != 2) return false;
  const Access& b = call.inputs[1];
  const std::int64_t rows = call.inputs[0].shape()[0];
  // One column makes dot products, and many rows repay a copy of their own.
  if (rows > 512 || b.shape()[1] == 1) return false;
  if (suits_amx(rows, b.shape()[0], b.shape()[1])) return false;  // AMX has no use for panels
  const bool lies_well =
      b.strides()[1] == 1 && (b.shape()[1] <= panel_columns || b.bytes().size() <= 24 << 10);
  return !lies_well && b.dtype() == DType::f32 && call.inputs[0].dtype() == DType::f32 &&
         call.outputs[0].dtype() == DType::f32;
}

/// The products that use one matrix, while it stays the same.
struct Readers {
  std::size_t start;  // of the first one's section, which the copy must come before
  std::vector<std::size_t> places{};
};

std::vector<Readers> find_readers(const Plan& plan) {
  std::vector<Readers> all;
  std::vector<int> latest(plan.buffers.size(), -1);
  std::vector<std::size_t> ready(plan.buffers.size());  // the place after the last write
  std::size_t start = 0;
  for (std::size_t place = 0; place < plan.calls.size(); ++place) {
    const Call& call = plan.calls[place];
    if (call.section < 0 || call.section != plan.calls[start].section) start = place;
    if (wants_panels(call) && ready[call.inputs[1].buffer] <= start) {
      int& known = latest[call.inputs[1].buffer];
      if (known < 0 || !is_same(plan.calls[all[known].places[0]].inputs[1], call.inputs[1])) {
        known = static_cast<int>(all.size());
        all.push_back({start});
      }
      all[known].places.push_back(place);
    }
    for (const Access& output : call.outputs) {
      if (!output.has_data()) continue;
      latest[output.buffer] = -1;
      ready[output.buffer] = place + 1;
    }
  }
  std::erase_if(all, [&](const Readers& readers) {
    // A product of one row does not pack, and takes only as long as reading the matrix.
    const bool has_one_row = plan.calls[readers.places[0]].inputs[0].shape()[0] == 1;
    return readers.places.size() < fewest_readers * (has_one_row ? 4 : 1);
  });
  return all;
}

/// `count` panels side by side, from column `first` on.
struct Panels {
  std::int64_t first;
  std::int64_t count;
  std::int64_t width;

  /// Those of `matrix`, as a batch.
  Access of(Plan& plan, const Access& matrix) const {
    Access part = plan.slice(matrix, 1, first, width);
    part.geometry = plan.geometry(part.dtype(), part.shape().inserted(0, count),
                                  part.strides().inserted(0, width * part.strides()[1]));
    return part;
  }
};

}  // namespace

void pack_weights(Plan& plan, const PassOptions& options) {
  std::unordered_map<std::size_t, std::vector<Call>> copies;
  std::unordered_map<std::size_t, std::vector<Call>> replacements;
  std::int64_t room = std::max<std::int64_t>(options.live_bytes / 8, 8 << 20);
  std::multimap<std::size_t, std::int64_t> held;  // the bytes of each copy, by its last use
  for (const Readers& readers : find_readers(plan)) {
    for (; !held.empty() && held.begin()->first < readers.start; held.erase(held.begin()))
      room += held.begin()->second;
    const Access matrix = plan.calls[readers.places[0]].inputs[1];
    const std::int64_t bytes = matrix.shape().count() * size_of(matrix.dtype());
    if (bytes > room) continue;
    room -= bytes;
    held.emplace(readers.places.back(), bytes);

    const std::int64_t whole = matrix.shape()[1] / panel_columns;
    const std::int64_t rest = matrix.shape()[1] % panel_columns;
    for (const Panels& panels :
         {Panels{0, whole, panel_columns}, Panels{whole * panel_columns, 1, rest}}) {
      if (panels.count * panels.width == 0) continue;
      const Access source = panels.of(plan, matrix);
      const Access copy = plan.add_temporary(matrix.dtype(), source.shape());
      copies[readers.start].push_back(plan.copy_call(source, copy));
      for (const std::size_t place : readers.places) {
        Call& product = replacements[place].emplace_back(plan.calls[place]);
        Access& a = product.inputs[0];
        a.geometry = plan.geometry(a.dtype(), a.shape().inserted(0, panels.count),
                                   a.strides().inserted(0, 0));
        product.inputs[1] = copy.as_input();
        product.outputs[0] = panels.of(plan, product.outputs[0]);
      }
    }
  }
  for (auto& [place, calls] : copies) {
    std::vector<Call>& there = replacements[place];
    if (there.empty()) there.push_back(plan.calls[place]);
    there.insert(there.begin(), calls.begin(), calls.end());
  }
  plan.replace(std::move(replacements));
}

}  // namespace spool::detail
