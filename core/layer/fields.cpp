#include "spool/core/layer/fields.h"

#include <fast_float/fast_float.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <memory>
#include <optional>

#include "spool/core/hash.h"

namespace spool {
namespace {

using Text = Fields::Text;
using Integers = std::vector<std::int64_t>;

Text trimmed(Text text, Text ignored = " ") {
  text.remove_prefix(std::min(text.find_first_not_of(ignored), text.size()));
  return text.substr(0, text.find_last_not_of(ignored) + 1);
}

Text key_of(Text setting) { return setting.substr(0, setting.find('=')); }

template <class Number>
bool parse_number(Text text, Number& number) {
  if (text.starts_with('+')) text.remove_prefix(1);
  const char* begin = std::to_address(text.begin());
  const char* end = std::to_address(text.end());
  if constexpr (std::is_integral_v<Number>) {
    const auto [stop, error] = std::from_chars(begin, end, number);
    return error == std::errc() && stop == end;
  } else {
    const auto [stop, error] = fast_float::from_chars(begin, end, number);
    // Older versions of fast_float report no error for a number that it rounds to infinity or 0.
    const Text digits = text.substr(0, text.find_first_of("eE"));
    const bool is_out_of_range =
        (std::isinf(number) || number == 0) && digits.find_first_of("123456789") != Text::npos;
    return error == std::errc() && stop == end && !is_out_of_range;
  }
}

/// `2,3`, or as Python prints it: `(2, 3)`, `[2, 3]`, `(2,)`.
template <class Number>
std::optional<std::vector<Number>> parse_list(Text text, std::size_t most = SIZE_MAX) {
  std::vector<Number> numbers;
  for (text = trimmed(text, " ()[]"); !text.empty();) {
    const Text item = text.substr(0, text.find(','));
    if (numbers.size() == most || !parse_number(trimmed(item), numbers.emplace_back()))
      return std::nullopt;
    text.remove_prefix(std::min(item.size() + 1, text.size()));
  }
  return numbers;
}

bool is_within(double value, const FieldRules& rules) {
  return value >= rules.min && value <= rules.max;
}

template <class Numbers>
bool all_within(const Numbers& numbers, const FieldRules& rules) {
  return std::ranges::all_of(
      numbers, [&](auto number) { return is_within(static_cast<double>(number), rules); });
}

std::string bounds_text(const FieldRules& rules) {
  if (std::isfinite(rules.min) && std::isfinite(rules.max))
    return fmt::format(" from {} to {}", rules.min, rules.max);
  if (std::isfinite(rules.min)) return fmt::format(" of at least {}", rules.min);
  return std::isfinite(rules.max) ? fmt::format(" of at most {}", rules.max) : "";
}

}  // namespace

/// How one type of field is described, printed, parsed and checked. This one is for numbers.
template <class T>
struct Fields::Codec {
  static std::string values(T /*value*/) {
    return std::is_integral_v<T> ? "an integer" : "a number";
  }
  static std::string print(T value) { return fmt::format("{}", value); }
  static bool parse(Text text, T& value) { return parse_number(text, value); }
  static bool valid(T value, const FieldRules& rules) {
    return is_within(static_cast<double>(value), rules);
  }
};

template <>
struct Fields::Codec<bool> {
  static std::string values(bool /*value*/) { return "true or false"; }
  static std::string print(bool value) { return fmt::format("{}", value); }
  static bool parse(Text text, bool& value) {
    value = text == "true" || text == "True" || text == "1";
    return value || text == "false" || text == "False" || text == "0";
  }
  static bool valid(bool /*value*/, const FieldRules& /*rules*/) { return true; }
};

template <>
struct Fields::Codec<Fields::Choice> {
  static std::string values(const Choice& choice) {
    return fmt::format("one of {}", fmt::join(choice.names, ", "));
  }
  static std::string print(const Choice& choice) {
    return valid(choice, {}) ? std::string(choice.names[choice.index])
                             : std::to_string(choice.index);
  }
  static bool parse(Text text, Choice& choice) {
    choice.index = std::ranges::find(choice.names, text) - choice.names.begin();
    return valid(choice, {});
  }
  static bool valid(const Choice& choice, const FieldRules& /*rules*/) {
    return choice.index < choice.names.size();
  }
};

template <>
struct Fields::Codec<Size2d> {
  static std::string values(Size2d /*size*/) { return "one or two integers"; }
  static std::string print(Size2d size) {
    return size.height == size.width ? std::to_string(size.height)
                                     : fmt::format("{},{}", size.height, size.width);
  }
  static bool parse(Text text, Size2d& size) {
    const auto numbers = parse_list<std::int64_t>(text, 2);
    if (!numbers || numbers->empty()) return false;
    size = {numbers->front(), numbers->back()};
    return true;
  }
  static bool valid(Size2d size, const FieldRules& rules) {
    return all_within(std::array{size.height, size.width}, rules);
  }
};

template <class List>
  requires std::is_same_v<List, Shape> || std::is_same_v<List, Integers>
struct Fields::Codec<List> {
  static std::string values(const List& /*list*/) { return "a list of integers"; }
  static std::string print(const List& list) { return fmt::format("{}", fmt::join(list, ",")); }
  static bool parse(Text text, List& list) {
    const auto numbers =
        parse_list<std::int64_t>(text, std::is_same_v<List, Shape> ? max_rank : SIZE_MAX);
    if (!numbers) return false;
    list = {};
    for (const std::int64_t number : *numbers) list.push_back(number);
    return true;
  }
  static bool valid(const List& list, const FieldRules& rules) { return all_within(list, rules); }
};

template <>
struct Fields::Codec<Axes> {
  static std::string values(const Axes& /*axes*/) { return "an axis, several as 0,2, or all"; }
  static std::string print(const Axes& axes) { return to_string(axes); }
  static bool parse(Text text, Axes& axes) {
    axes = Axes();
    if (text == "all" || text == "None") return true;
    const auto numbers = parse_list<int>(text, max_rank);
    if (!numbers || numbers->empty()) return false;
    for (const int axis : *numbers) axes.push_back(axis);
    return true;
  }
  static bool valid(const Axes& /*axes*/, const FieldRules& /*rules*/) { return true; }
};

template <class T>
void Fields::add_to_hash(const T& value) {
  const auto add = [&](std::uint64_t word) { *hash_ = detail::mix(*hash_, word); };
  if constexpr (std::is_same_v<T, double>) {
    add(std::bit_cast<std::uint64_t>(value));
  } else if constexpr (std::is_integral_v<T>) {
    add(value);
  } else if constexpr (std::is_same_v<T, Choice>) {
    add(value.index);
  } else if constexpr (std::is_same_v<T, Size2d>) {
    add(value.height);
    add(value.width);
  } else if constexpr (std::is_same_v<T, Axes>) {
    add(detail::hash_of(value));
  } else {
    add(value.end() - value.begin());
    for (const std::int64_t number : value) add(number);
  }
}

template <class T>
void Fields::visit(Text name, T& value, Text description, const FieldRules& rules) {
  if (hash_ != nullptr) return add_to_hash(value);
  const auto values = [&] { return Codec<T>::values(value) + bounds_text(rules); };
  if (listing_ != nullptr) {
    listing_->push_back({std::string(name), values(), rules.required ? "" : Codec<T>::print(value),
                         std::string(description)});
    return;
  }
  if (settings_ != nullptr) {
    const auto setting = std::ranges::find(*settings_, name, key_of);
    if (setting != settings_->end()) {
      const Text text = trimmed(Text(*setting).substr(name.size() + 1));
      if (!Codec<T>::parse(text, value)) fail("{} must be {}, not '{}'", name, values(), text);
    } else if (rules.required) {
      fail("{} is required: {}", name, values());
    }
  }
  if (!Codec<T>::valid(value, rules))
    fail("{} must be {}, not {}", name, values(), Codec<T>::print(value));
}

template void Fields::visit(Text, Choice&, Text, const FieldRules&);

void Fields::operator()(Text name, bool& value, Text description) {
  visit(name, value, description, {});
}
void Fields::operator()(Text name, int& value, Text description, const FieldRules& rules) {
  visit(name, value, description, rules);
}
void Fields::operator()(Text name, std::int64_t& value, Text description, const FieldRules& rules) {
  visit(name, value, description, rules);
}
void Fields::operator()(Text name, double& value, Text description, const FieldRules& rules) {
  visit(name, value, description, rules);
}
void Fields::operator()(Text name, Size2d& value, Text description, const FieldRules& rules) {
  visit(name, value, description, rules);
}
void Fields::operator()(Text name, Shape& value, Text description, const FieldRules& rules) {
  visit(name, value, description, rules);
}
void Fields::operator()(Text name, Integers& value, Text description, const FieldRules& rules) {
  visit(name, value, description, rules);
}
void Fields::operator()(Text name, Axes& value, Text description) {
  visit(name, value, description, {});
}

void Fields::check_keys(const std::vector<FieldInfo>& fields,
                        std::span<const std::string> settings) {
  for (const std::string& setting : settings) {
    const Text key = key_of(setting);
    if (key.size() == setting.size()) fail("expected key=value, not '{}'", setting);
    if (std::ranges::count(settings, key, key_of) > 1) fail("{} is set twice", key);
    if (std::ranges::count(fields, key, &FieldInfo::name) > 0) continue;
    std::string names;
    for (const FieldInfo& field : fields) names += (names.empty() ? "" : ", ") + field.name;
    fail("there is no parameter '{}'; it takes {}", key, names.empty() ? "none" : names);
  }
}

}  // namespace spool
