#include "spool/core/train/module.h"

#include <unordered_set>

namespace spool {

void Visitor::operator()(std::string_view name, Parameter& parameter) {
  (*this)(name, static_cast<Tensor&>(parameter));
  if (parameter.defined()) parameters_.push_back({prefix_ + std::string(name), parameter});
}

void Visitor::operator()(std::string_view name, Tensor& buffer) {
  if (!buffer.defined()) return;
  const auto [entry, is_new] = tensors_.emplace(prefix_ + std::string(name), buffer);
  if (!is_new) fail("the module has two tensors called '{}'", entry->first);
}

std::size_t Visitor::enter(std::string_view name) {
  const std::size_t length = prefix_.size();
  prefix_.append(name).push_back('.');
  return length;
}

Parameters::Parameters(const std::vector<Parameter>& parameters) {
  std::vector<NamedParameter> named;
  for (const Parameter& parameter : parameters) {
    if (parameter.defined()) named.push_back({std::to_string(named.size()), parameter});
  }
  keep_distinct(std::move(named));
}

void Parameters::keep_distinct(std::vector<NamedParameter> parameters) {
  std::unordered_set<const void*> seen;
  for (NamedParameter& named : parameters) {
    if (seen.insert(named.parameter.address()).second) parameters_.push_back(std::move(named));
  }
}

}  // namespace spool
