#pragma once

// A call of one of PyTorch's operators, with PyTorch's answers, as cases.py has written it.

#include <spool/spool.h>

#include <map>
#include <set>

namespace conformance {

using namespace spool;

/// Thrown where a case uses something that Spool's function has no argument for.
struct Lacking {
  std::string what;
};

/// The arguments, which note what has been read. A `key` lists the positions and names that one may
/// go by, as "1 dim".
class Arguments {
 public:
  using Key = const std::string&;

  bool has(Key key) const { return !find(key).empty(); }
  bool is_tensor(Key key) const { return tensors.contains(find(key)); }

  const Tensor& x() { return tensor("0"); }
  /// Undefined if it is absent.
  const Tensor& tensor(Key key);
  Term term(Key key);
  std::vector<Tensor> list(Key key);
  std::string word(Key key, const std::string& usual = "");
  double real(Key key, double usual = 0);
  int integer(Key key, int usual = 0);
  bool flag(Key key, bool usual = false) { return integer(key, static_cast<int>(usual)) != 0; }
  /// One number or several.
  std::vector<std::int64_t> integers(Key key);
  Shape shape(Key key);
  /// For operators that take both f(x, 2, 3) and f(x, (2, 3)).
  Shape trailing_shape();
  /// All of them if it is absent.
  Axes axes(Key key);
  Size2d pair(Key key, std::int64_t usual);
  Size3d triple(Key key, std::int64_t usual);
  /// The position of its word among `words`, as an enum.
  template <class Enum>
  Enum choice(Key key, const std::vector<std::string>& choices, Enum usual) {
    return has(key) ? static_cast<Enum>(position_among(key, choices)) : usual;
  }

  /// Reads an argument that Spool lacks, which must then be absent or have this value.
  Arguments& fixed(Key key, double value);
  /// Reads an argument that changes no answer.
  Arguments& ignoring(Key key);
  /// Throws `Lacking` for an argument that nothing has read.
  void expect_all_read() const;

  std::map<std::string, std::string> words;
  TensorMap tensors;  ///< the items of a list "0" are "0/0", "0/1", ...

 private:
  std::string find(Key key) const;
  int position_among(Key key, const std::vector<std::string>& choices);

  std::set<std::string> read_;
};

using Results = std::vector<Tensor>;
using Operator = Results (*)(Arguments&);

/// Spool's call for each of PyTorch's operators, by their names in op_db less "nn.functional.".
const std::map<std::string, Operator>& operators();

struct Case {
  std::string name;  ///< such as "cumsum#3"
  Operator call = nullptr;
  Arguments arguments;
  /// Outputs "0", "1", ..., and "d" + an argument's name for its gradient. None if PyTorch refuses.
  TensorMap wanted;

  /// Spool's answers to the same. The gradients are of the sum of cos(0), cos(1), ... times the
  /// elements of each output.
  TensorMap answers() const;
};

std::vector<Case> read_cases(const std::string& path);

enum class Verdict : std::uint8_t {
  passed,
  left_out,  ///< Spool's function lacks an option
  refused,
  accepted,  ///< although PyTorch refuses
  /// Right, but for a gradient that has no meaning: of an element whose value is NaN, or a finite
  /// one where PyTorch's is NaN or infinite.
  undefined,
  wrong,
};
struct Outcome {
  Verdict verdict = Verdict::passed;
  std::string why{};
};

/// Each number must be within `tolerance` times its own size plus the mean size.
Outcome compare(const TensorMap& got, const TensorMap& wanted, double tolerance);
Outcome judge(const Case& given);

}  // namespace conformance
