#include "spool/core/files/load.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "spool/core/backend/run.h"
#include "spool/core/runtime/runtime.h"
#include "spool/core/tensor/view.h"

namespace spool {
namespace {

bool differ(const Tensor& a, const Tensor& b) {
  static const Formula any = [](Value x, Value y) {
    return sum(x != y && !(is_nan(x) && is_nan(y)));
  };
  const Tensor count = empty({}, {DType::i64, a.device()});
  run(Runtime::on(a.device()).backend(), any, {a, b}, {count});
  return count.item() > 0;
}

/// Which of a file's entries go into which tensors.
class Matching {
 public:
  Matching(const TensorFile& file, const std::string& prefix, const TensorMap& tensors,
           const LoadOptions& options)
      : options_(options) {
    for (const auto& [stored, entry] : file.entries()) {
      if (!stored.starts_with(prefix)) continue;
      const std::string name = renamed(stored.substr(prefix.size()));
      if (detail::matches_any(options.skip, name)) continue;
      const auto found = tensors.find(name);
      if (found == tensors.end()) {
        differences += fmt::format("\n  unexpected: {}{}", stored,
                                   prefix + name == stored ? "" : ", renamed to " + name);
      } else if (!named_.insert(name).second) {
        differences += fmt::format("\n  twice: {}, after renaming", name);
      } else {
        match(stored, entry, name, found->second);
      }
    }
    std::string missing;
    for (const auto& [name, tensor] : tensors) {
      if (!named_.contains(name) && !filled_.contains(identity_of(tensor)) &&
          !detail::matches_any(options.skip, name))
        missing += fmt::format("\n  missing: {}{}", prefix, name);
    }
    differences.insert(0, missing);
    // A square matrix would load wrongly without a word.
    for (const std::string& pattern : options.transpose) {
      const auto fits = [&](const auto& named) {
        return detail::matches_any({pattern}, named.first);
      };
      if (std::ranges::none_of(tensors, fits))
        differences += fmt::format("\n  nothing to transpose: {}", pattern);
    }
  }

  /// The same for tied weights, and for nothing else.
  static std::string identity_of(const Tensor& x) {
    return fmt::format("{}{}{}{}", x.device(), x.address(), x.shape(), x.strides());
  }

  std::vector<std::pair<std::string, Tensor>> targets;
  std::string differences;

 private:
  std::string renamed(std::string name) const {
    for (const auto& [from, to] : options_.rename) {
      if (const std::size_t place = name.find(from); place != std::string::npos)
        name.replace(place, from.size(), to);
    }
    return name;
  }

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
      differences += fmt::format("\n  misshapen: {} is {}[{}], not {}{}", stored,
                                 entry.dtype ? to_string(*entry.dtype) : entry.type,
                                 fmt::join(entry.sizes, ", "), target.dtype(), target.shape());
    }
  }

  const LoadOptions& options_;
  std::set<std::string> named_;
  std::set<std::string> filled_;
};

}  // namespace

void detail::load_under(const TensorFile& file, const std::string& prefix, const TensorMap& tensors,
                        const LoadOptions& options) {
  const Matching matching(file, prefix, tensors, options);
  if (!matching.differences.empty()) fail("{} does not fit:{}", file.path(), matching.differences);

  // All that can go wrong with the file does so before the first tensor changes.
  std::vector<Tensor> values;
  std::map<std::string, std::size_t> first_values;
  for (const auto& [stored, target] : matching.targets) {
    const auto [first, is_new] = first_values.emplace(Matching::identity_of(target), values.size());
    values.push_back(file.read(stored));
    if (!is_new && differ(values[first->second], values.back())) {
      fail("{} does not fit: {} and {} differ there, but are tied here", file.path(),
           matching.targets[first->second].first, stored);
    }
  }
  for (std::size_t n = 0; n < values.size(); ++n) matching.targets[n].second.assign(values[n]);
  settings_changed();
}

void load(const Path& path, const TensorMap& tensors, const LoadOptions& options) {
  detail::load_under(TensorFile(path), "", tensors, options);
}

}  // namespace spool
