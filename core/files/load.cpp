#include "spool/core/files/load.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <set>

#include "spool/core/backend/run.h"
#include "spool/core/files/pieces.h"
#include "spool/core/runtime/observer.h"
#include "spool/core/runtime/runtime.h"
#include "spool/core/tensor/view.h"
#include "spool/core/train/optimizer_state.h"

namespace spool {
namespace {

using detail::EntryNames;
using detail::EntryReader;
using detail::pieces_of;

/// The one number that a formula makes of two host tensors.
double reduced(const Formula& formula, const Tensor& a, const Tensor& b) {
  double result = 0;
  const Tensor flat_a = view::reshape(a, {a.count()});
  const Tensor flat_b = view::reshape(b, {b.count()});
  run(Runtime::on(Device()).backend(), formula, {flat_a, flat_b},
      {borrow(std::span(&result, 1), {})});
  return result;
}

/// Whether two entries that both fit `target` have different values.
bool differ(const TensorFile& file, const std::string& a, const std::string& b,
            const Tensor& target) {
  static const Formula differences = [](Value x, Value y) {
    return sum(x != y && !(is_nan(x) && is_nan(y)));
  };
  EntryReader first(file, a);
  EntryReader second(file, b);
  return std::ranges::any_of(pieces_of(target), [&](const Tensor& piece) {
    return reduced(differences, first.read_piece(piece.shape()), second.read_piece(piece.shape())) >
           0;
  });
}

/// Throws if the entry cannot be read, or has a finite value that `target`'s dtype would make
/// infinite.
void check_entry(const TensorFile& file, const std::string& stored, const Tensor& target) {
  static const Formula largest_lost = [](Value x, Value converted) {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    return max(select(abs(x) < infinity && abs(converted) == infinity, abs(x), 0));
  };
  EntryReader reader(file, stored);
  if (file.entries().at(stored).dtype == target.dtype() || target.count() == 0)
    return reader.check();
  for (const Tensor& piece : pieces_of(target)) {
    const Tensor values = reader.read_piece(piece.shape());
    const double lost = reduced(largest_lost, values,
                                packed(Runtime::on(Device()).backend(), values, target.dtype()));
    if (lost > 0) {
      fail("{} does not fit: {} has a value of size {:g}, which is too large for {}", file.path(),
           stored, lost, target.dtype());
    }
  }
}

std::string renamed(std::string name, const LoadOptions& options) {
  for (const auto& [from, to] : options.rename) {
    if (const std::size_t place = name.find(from); place != std::string::npos)
      name.replace(place, from.size(), to);
  }
  return name;
}

/// Gives each optimizer in `tensors` the entries that the file has for it, and no others.
std::vector<detail::OptimizerState> adapt_optimizers(const EntryNames& names, TensorMap& tensors,
                                                     const LoadOptions& options) {
  std::set<std::string> offered;
  for (const auto& [name, stored] : names) offered.insert(renamed(name, options));
  std::vector<detail::OptimizerState> optimizers = detail::OptimizerState::all_in(tensors);
  for (detail::OptimizerState& optimizer : optimizers) {
    optimizer.adapt([&](const std::string& name) {
      if (detail::matches_any(options.skip, name)) return detail::Offer::skipped;
      return offered.contains(name) ? detail::Offer::tensor : detail::Offer::nothing;
    });
    optimizer.add_to(tensors);
  }
  return optimizers;
}

/// The lines of an error about a file that does not fit. Another model's file differs in every
/// name, so a long list is cut short.
class Differences {
 public:
  void add(const std::string& kind, const std::string& what) { kinds_[kind].push_back(what); }
  bool empty() const { return kinds_.empty(); }

  std::string text() const {
    constexpr std::size_t most_whole = 12;
    constexpr std::size_t first_few = 5;
    std::string lines;
    for (const char* kind :
         {"missing", "unexpected", "misshapen", "twice", "nothing to transpose"}) {
      if (!kinds_.contains(kind)) continue;
      const std::vector<std::string>& all = kinds_.at(kind);
      const std::size_t shown = all.size() <= most_whole ? all.size() : first_few;
      for (std::size_t n = 0; n < shown; ++n) lines += fmt::format("\n  {}: {}", kind, all[n]);
      if (all.size() > shown) lines += fmt::format("\n  {}: {} more", kind, all.size() - shown);
    }
    return lines;
  }

 private:
  std::map<std::string, std::vector<std::string>> kinds_;
};

/// Which of a file's entries go into which tensors.
class Matching {
 public:
  Matching(const TensorFile& file, const EntryNames& names, const TensorMap& tensors,
           const LoadOptions& options, const std::string& prefix)
      : options_(options) {
    for (const auto& [given, stored] : names) {
      const std::string name = renamed(given, options);
      if (detail::matches_any(options.skip, name)) continue;
      const auto found = tensors.find(name);
      if (found == tensors.end()) {
        differences.add("unexpected",
                        name == given ? stored : fmt::format("{}, renamed to {}", stored, name));
      } else if (!named_.insert(name).second) {
        differences.add("twice", name + ", after renaming");
      } else {
        match(stored, file.entries().at(stored), name, found->second);
      }
    }
    for (const auto& [name, tensor] : tensors) {
      if (!named_.contains(name) && !filled_.contains(identity_of(tensor)) &&
          !detail::matches_any(options.skip, name))
        differences.add("missing", prefix + name);
    }
    // A square matrix would load wrongly without a word.
    for (const std::string& pattern : options.transpose) {
      const auto fits = [&](const auto& named) {
        return detail::matches_any({pattern}, named.first);
      };
      if (std::ranges::none_of(tensors, fits)) differences.add("nothing to transpose", pattern);
    }
  }

  /// The same for tied weights, and for nothing else.
  static std::string identity_of(const Tensor& x) {
    return fmt::format("{}{}{}{}", x.device(), x.address(), x.shape(), x.strides());
  }

  std::vector<std::pair<std::string, Tensor>> targets;
  Differences differences;

 private:
  void match(const std::string& stored, const TensorFile::Entry& entry, const std::string& name,
             const Tensor& tensor) {
    filled_.insert(identity_of(tensor));
    const bool is_transposed = tensor.rank() == 2 && detail::matches_any(options_.transpose, name);
    const Tensor target = is_transposed ? view::transpose(tensor) : tensor;
    const bool converts =
        options_.convert && entry.dtype && is_floating(*entry.dtype) && is_floating(target.dtype());
    if ((entry.dtype == target.dtype() || converts) &&
        std::ranges::equal(entry.sizes, target.shape())) {
      targets.emplace_back(stored, target);
    } else {
      differences.add("misshapen",
                      fmt::format("{} is {}[{}], not {}{}", stored,
                                  entry.dtype ? to_string(*entry.dtype) : entry.type,
                                  fmt::join(entry.sizes, ", "), target.dtype(), target.shape()));
    }
  }

  const LoadOptions& options_;
  std::set<std::string> named_;
  std::set<std::string> filled_;
};

}  // namespace

EntryNames detail::entries_under(const TensorFile& file, const std::string& prefix) {
  EntryNames names;
  for (const auto& [stored, entry] : file.entries()) {
    if (stored.starts_with(prefix)) names[stored.substr(prefix.size())] = stored;
  }
  return names;
}

void detail::load_entries(const TensorFile& file, const EntryNames& names, TensorMap tensors,
                          const LoadOptions& options, const std::string& prefix) {
  refuse_if_deferred(fmt::format("a plan cannot read {}; load outside the body", file.path()));
  const std::vector<OptimizerState> optimizers = adapt_optimizers(names, tensors, options);
  const Matching matching(file, names, tensors, options, prefix);
  if (!matching.differences.empty())
    fail("{} does not fit:{}", file.path(), matching.differences.text());

  // The file is read twice. The first time finds all that is wrong with it, while nothing has
  // changed, and keeps no values, which would take as much memory again as the tensors.
  std::map<std::string, std::string> first_entries;  // of each target
  for (const auto& [stored, target] : matching.targets) {
    if (fields(target).storage->is_read_only)
      fail("cannot load {} from {}: its tensor is read-only", stored, file.path());
    check_entry(file, stored, target);
    const auto [first, is_new] = first_entries.emplace(Matching::identity_of(target), stored);
    if (!is_new && differ(file, first->second, stored, target)) {
      fail("{} does not fit: {} and {} differ there, but are tied here", file.path(), first->second,
           stored);
    }
  }
  for (const auto& [stored, target] : matching.targets) {
    EntryReader reader(file, stored);
    for (const Tensor& piece : pieces_of(target)) piece.assign(reader.read_piece(piece.shape()));
  }
  for (const OptimizerState& optimizer : optimizers) optimizer.commit();
  settings_changed();
}

void load(const Path& path, const TensorMap& tensors, const LoadOptions& options) {
  const TensorFile file(path);
  detail::load_entries(file, detail::entries_under(file, ""), tensors, options);
}

}  // namespace spool
