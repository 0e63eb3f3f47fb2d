#include "spool/core/train/module.h"

#include <fnmatch.h>

#include <algorithm>
#include <unordered_map>

#include "spool/core/tensor/view.h"

namespace spool {

namespace {

Tensor copy_of(const Tensor& x, const CopyOptions& options) {
  const DType dtype = is_floating(x.dtype()) ? options.dtype.value_or(x.dtype()) : x.dtype();
  const Tensor result =
      view::strided(empty(x.shape(), {dtype, options.device.value_or(x.device())}), x.shape(),
                    dense_strides(x.shape(), x.strides()));
  result.assign(view::of(x));
  return result;
}

}  // namespace

bool detail::matches_any(const std::vector<std::string>& patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  });
}

void Visitor::operator()(std::string_view name, Parameter& parameter) {
  if (!parameter.defined()) return;
  if (visit_.on_parameter) visit_.on_parameter(prefix_ + std::string(name), parameter);
  if (visit_.copy) {
    Parameter& copy = visit_.copies[detail::fields(parameter).storage.get()];
    if (!copy.defined()) copy = Parameter(copy_of(parameter, *visit_.copy));
    if (parameter.is_frozen()) copy.freeze();
    if (parameter.is_sparse()) copy.make_sparse();
    parameter = copy;
  }
  add(name, parameter);
  visit_.parameters.push_back({prefix_ + std::string(name), parameter});
}

void Visitor::operator()(std::string_view name, Tensor& buffer) {
  if (!buffer.defined()) return;
  if (visit_.copy) buffer = copy_of(buffer, *visit_.copy);
  add(name, buffer);
}

void Visitor::operator()(std::optional<Mode>& mode) {
  if (visit_.mode) mode = *visit_.mode;
  int number = 0;
  while (!visit_.modes.emplace(prefix_ + std::to_string(number), &mode).second) ++number;
}

void Visitor::add(std::string_view name, const Tensor& tensor) {
  const auto [entry, is_new] = visit_.tensors.emplace(prefix_ + std::string(name), tensor);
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

std::int64_t Parameters::count() const {
  std::int64_t count = 0;
  for (const auto& [name, parameter] : parameters_) count += parameter.count();
  return count;
}

Parameters Parameters::matching(const std::vector<std::string>& patterns) const {
  Parameters chosen;
  for (const NamedParameter& named : parameters_) {
    if (detail::matches_any(patterns, named.name)) chosen.parameters_.push_back(named);
  }
  for (const std::string& pattern : patterns) {
    const auto fits = [&](const NamedParameter& named) {
      return detail::matches_any({pattern}, named.name);
    };
    if (std::ranges::none_of(chosen, fits)) fail("no parameter's name fits '{}'", pattern);
  }
  return chosen;
}

void Parameters::freeze() const {
  for (const auto& [name, parameter] : parameters_) parameter.freeze();
}

void Parameters::unfreeze() const {
  for (const auto& [name, parameter] : parameters_) parameter.unfreeze();
}

void Parameters::keep_distinct(std::vector<NamedParameter> parameters) {
  std::unordered_map<const void*, std::size_t> places;
  for (NamedParameter& named : parameters) {
    const auto [place, is_new] =
        places.emplace(detail::fields(named.parameter).storage.get(), parameters_.size());
    if (is_new) {
      parameters_.push_back(std::move(named));
    } else {
      ties_[named.name] = parameters_[place->second].name;
    }
  }
}

}  // namespace spool
