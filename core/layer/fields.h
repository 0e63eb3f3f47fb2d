#pragma once

#include <initializer_list>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include "spool/core/backend/window.h"
#include "spool/core/tensor/axes.h"
#include "spool/core/tensor/dtype.h"

namespace spool {

/// Which values a field may have.
struct FieldRules {
  double min = -std::numeric_limits<double>::infinity();  ///< the least
  double max = std::numeric_limits<double>::infinity();   ///< the greatest
  bool required = false;  ///< it has no default, so text settings must name it
};

/// One field, for people to read.
struct FieldInfo {
  std::string name;           ///< its key in text settings
  std::string values;         ///< such as "integer, at least 1" or "none, tanh"
  std::string default_value;  ///< empty if it is required
  std::string description;    ///< what it means
};

/// Visits the parameters of a layer or an optimizer. Their struct declares each one once,
///
///     double slope = 0;
///     void declare(Fields& f) { f("slope", slope, "Gradient below the shift.", {.min = 0}); }
///
/// and from that they are checked, listed, and set from `key=value` text.
class Fields {
 public:
  /// A name or a description.
  using Text = std::string_view;

  void operator()(Text name, bool& value, Text description);
  void operator()(Text name, int& value, Text description, const FieldRules& rules = {});
  void operator()(Text name, std::int64_t& value, Text description, const FieldRules& rules = {});
  void operator()(Text name, double& value, Text description, const FieldRules& rules = {});
  void operator()(Text name, Size2d& value, Text description, const FieldRules& rules = {});
  void operator()(Text name, Shape& value, Text description, const FieldRules& rules = {});
  void operator()(Text name, std::vector<std::int64_t>& value, Text description,
                  const FieldRules& rules = {});
  void operator()(Text name, Axes& value, Text description);

  /// An enum whose values count from 0, with their names in that order.
  template <class Enum>
    requires std::is_enum_v<Enum>
  void operator()(Text name, Enum& value, Text description, std::initializer_list<Text> choices,
                  const FieldRules& rules = {}) {
    Choice choice{static_cast<std::size_t>(value), choices};
    visit(name, choice, description, rules);
    value = static_cast<Enum>(choice.index);
  }

  /// Throws if a field is out of its bounds.
  template <class Declaring>
  static void check(Declaring& declaring) {
    Fields fields;
    declaring.declare(fields);
  }

  /// Equal for equal values of the fields.
  template <class Declaring>
  static std::uint64_t hash(Declaring& declaring) {
    std::uint64_t hash = 1;
    Fields fields;
    fields.hash_ = &hash;
    declaring.declare(fields);
    return hash;
  }

  /// Each field, with its present value as the default.
  template <class Declaring>
  static std::vector<FieldInfo> list(Declaring& declaring) {
    std::vector<FieldInfo> listing;
    Fields fields;
    fields.listing_ = &listing;
    declaring.declare(fields);
    return listing;
  }

  /// Throws for a setting that is malformed, unknown, repeated or out of bounds, or is missing.
  template <class Declaring>
  static void set(Declaring& declaring, std::span<const std::string> settings) {
    check_keys(list(declaring), settings);
    Fields fields;
    fields.settings_ = &settings;
    declaring.declare(fields);
  }

 private:
  struct Choice {
    std::size_t index;
    std::span<const Text> names;
  };
  template <class T>
  struct Codec;

  template <class T>
  void visit(Text name, T& value, Text description, const FieldRules& rules);
  template <class T>
  void add_to_hash(const T& value);
  static void check_keys(const std::vector<FieldInfo>& fields,
                         std::span<const std::string> settings);

  std::uint64_t* hash_ = nullptr;
  std::vector<FieldInfo>* listing_ = nullptr;
  const std::span<const std::string>* settings_ = nullptr;
};

}  // namespace spool
