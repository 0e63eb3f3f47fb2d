#include "spool/core/train/with_weights.h"

#include <set>

namespace spool {

TensorMap weights_of(const Parameters& parameters) {
  TensorMap weights;
  for (const auto& [name, parameter] : parameters) {
    if (!detail::fields(parameter).is_parameter)
      fail("'{}' is no parameter but a tensor from with_weights; use the map that it came in",
           name);
    if (!parameter.is_frozen()) weights.emplace(name, parameter);
  }
  return weights;
}

void detail::bind_weights(const VisitParameters& of_copy, const VisitParameters& of_other_copy,
                          const TensorMap& weights) {
  // By their first element, so that tied weights stay tied.
  using Start = std::pair<const void*, std::int64_t>;
  const auto start_of = [](const Tensor& x) {
    return Start(fields(x).storage.get(), fields(x).offset);
  };
  std::map<Start, Tensor> replacements;
  std::set<const Parameter*> in_other_copy;
  TensorMap unused = weights;
  of_other_copy([&](const std::string& name, Parameter& parameter) {
    in_other_copy.insert(&parameter);
    const auto given = unused.extract(name);
    if (given.empty()) return;
    if (given.mapped().shape() != parameter.shape() || !given.mapped().defined())
      fail("with_weights: '{}' must be {}, not {}", name, parameter.shape(),
           given.mapped().shape());
    replacements.emplace(start_of(parameter), given.mapped());
  });
  if (!unused.empty())
    fail("with_weights: the module has no parameter '{}'", unused.begin()->first);

  of_copy([&](const std::string& name, Parameter& parameter) {
    const auto found = replacements.find(start_of(parameter));
    if (found == replacements.end()) return;
    if (in_other_copy.contains(&parameter))
      fail("with_weights: all copies of the module share '{}' through a pointer", name);
    static_cast<Tensor&>(parameter) = found->second;
  });
}

}  // namespace spool
