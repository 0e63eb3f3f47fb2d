#include "conformance/case.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <sstream>

namespace conformance {
namespace {

std::vector<std::string> pieces_of(const std::string& text, char separator) {
  std::istringstream stream(text);
  std::vector<std::string> pieces;
  for (std::string piece; std::getline(stream, piece, separator);) pieces.push_back(piece);
  return pieces;
}

double number_in(const std::string& text, const std::string& key) {
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  if (text.empty() || *end != 0) throw Lacking{key + "=" + text};
  return number;
}

std::int64_t integer_in(const std::string& text, const std::string& key) {
  const double number = number_in(text, key);
  if (number != std::floor(number)) throw Lacking{"a fraction as " + key};
  return static_cast<std::int64_t>(std::clamp(number, -2e9, 2e9));
}

}  // namespace

std::string Arguments::find(Key key) const {
  for (const std::string& name : pieces_of(key, ' ')) {
    if (words.contains(name)) return name;
  }
  return "";
}

std::string Arguments::word(Key key, const std::string& usual) {
  return has(key) ? words.at(*read_.insert(find(key)).first) : usual;
}

const Tensor& Arguments::tensor(Key key) {
  static const Tensor absent;
  if (!has(key)) return absent;
  if (word(key) != "tensor") throw Lacking{"a number as " + key};
  return tensors.at(find(key));
}

Term Arguments::term(Key key) {
  if (is_tensor(key)) return tensor(key);
  if (word(key).find_first_of(".en") != std::string::npos) return real(key);
  return integer(key);
}

std::vector<Tensor> Arguments::list(Key key) {
  if (word(key) != "tensors") throw Lacking{"such a list"};
  std::vector<Tensor> items;
  while (tensors.contains(fmt::format("{}/{}", find(key), items.size())))
    items.push_back(tensors.at(fmt::format("{}/{}", find(key), items.size())));
  return items;
}

double Arguments::real(Key key, double usual) {
  return has(key) ? number_in(word(key), key) : usual;
}

int Arguments::integer(Key key, int usual) {
  const std::vector<std::int64_t> all = integers(key);
  if (all.size() > 1) throw Lacking{"several as " + key};
  return all.empty() ? usual : static_cast<int>(all[0]);
}

std::vector<std::int64_t> Arguments::integers(Key key) {
  std::vector<std::int64_t> all;
  for (const std::string& piece : pieces_of(word(key), ','))
    all.push_back(piece == "same" ? same_padding : (piece == "valid" ? 0 : integer_in(piece, key)));
  return all;
}

Shape Arguments::shape(Key key) {
  Shape sizes;
  for (const std::int64_t size : integers(key)) sizes.push_back(size);
  return sizes;
}

Shape Arguments::trailing_shape() {
  Shape sizes = shape("1");
  while (sizes.rank() > 0 && has(std::to_string(sizes.rank() + 1)))
    sizes.push_back(integer(std::to_string(sizes.rank() + 1)));
  return sizes;
}

Axes Arguments::axes(Key key) {
  Axes chosen;
  for (const std::int64_t axis : integers(key)) chosen.push_back(static_cast<int>(axis));
  return chosen;
}

Size2d Arguments::pair(Key key, std::int64_t usual) {
  const Shape sizes = shape(key);
  if (sizes.rank() > 2) throw Lacking{"so many as " + key};
  return sizes.rank() == 0 ? Size2d(usual) : Size2d(sizes[0], sizes[-1]);
}

Size3d Arguments::triple(Key key, std::int64_t usual) {
  const Shape sizes = shape(key);
  if (sizes.rank() == 2 || sizes.rank() > 3) throw Lacking{"so many as " + key};
  return sizes.rank() == 0 ? Size3d(usual) : Size3d(sizes[0], sizes[sizes.rank() / 2], sizes[-1]);
}

int Arguments::position_among(Key key, const std::vector<std::string>& choices) {
  for (int n = 0; n < std::ssize(choices); ++n) {
    if (std::ranges::count(pieces_of(choices[n], ' '), word(key)) > 0) return n;
  }
  throw Lacking{key + "=" + word(key)};
}

Arguments& Arguments::fixed(Key key, double value) {
  if (real(key, value) != value) throw Lacking{key};
  return *this;
}

Arguments& Arguments::ignoring(Key key) {
  word(key);
  return *this;
}

void Arguments::expect_all_read() const {
  for (const auto& [name, text] : words) {
    if (!read_.contains(name)) throw Lacking{"argument " + name};
  }
}

TensorMap Case::answers() const {
  Arguments given = arguments;
  Tape tape;
  for (auto& [key, tensor] : given.tensors) {
    // Some operators update their statistics in place.
    tensor = tensor.clone();
    if (wanted.contains("d" + key)) tape.watch(tensor);
  }
  Results outputs;
  try {
    outputs = call(given);
  } catch (const Error&) {
    if (!wanted.empty()) given.expect_all_read();
    throw;
  }
  given.expect_all_read();

  TensorMap results;
  Tensor total = zeros({}, {DType::f64});
  tape.watch(total);
  for (const Tensor& output : outputs) {
    results.emplace(std::to_string(results.size()), output);
    if (!is_floating(output.dtype())) continue;
    total =
        total + sum(flatten(cast(output, DType::f64)) * cos(arange(output.count(), {DType::f64})));
  }
  tape.backward(total);
  for (const auto& [key, tensor] : given.tensors) {
    if (wanted.contains("d" + key)) results["d" + key] = tape.grad(tensor);
  }
  return results;
}

std::vector<Case> read_cases(const std::string& path) {
  const TensorFile file(path);
  std::map<std::string, Case> cases;
  for (const auto& [name, text] : file.metadata()) {
    Case& one = cases[name];
    one.name = name;
    one.call = operators().at(name.substr(0, name.find('#')));
    for (const std::string& word : pieces_of(text, ';'))
      one.arguments.words[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
  }
  for (const auto& [name, tensor] : file.read_all()) {
    const std::size_t mark = name.find_first_of("<>");
    Case& one = cases.at(name.substr(0, mark));
    (name[mark] == '<' ? one.arguments.tensors : one.wanted)[name.substr(mark + 1)] = tensor;
  }
  std::vector<Case> all;
  all.reserve(cases.size());
  for (auto& [name, one] : cases) all.push_back(std::move(one));
  return all;
}

Outcome compare(const TensorMap& got, const TensorMap& wanted, double tolerance) {
  Outcome outcome;
  const Tensor& first = wanted.at("0");
  const std::vector<double> values = first.to_vector<double>();
  for (const auto& [key, want] : wanted) {
    if (!got.contains(key)) return {Verdict::wrong, key + " is missing"};
    const Tensor& have = got.at(key);
    if (have.shape() != want.shape() || have.dtype() != want.dtype()) {
      return {Verdict::wrong, fmt::format("{} is {}{}, not {}{}", key, have.dtype(), have.shape(),
                                          want.dtype(), want.shape())};
    }
    const std::vector<double> ours = have.to_vector<double>();
    const std::vector<double> theirs = want.to_vector<double>();
    double typical = 0;
    for (const double b : theirs)
      typical += std::isfinite(b) ? std::abs(b) / static_cast<double>(theirs.size()) : 0;
    for (std::size_t n = 0; n < ours.size(); ++n) {
      const double a = ours[n];
      const double b = theirs[n];
      const bool is_close = is_floating(want.dtype()) && std::isfinite(b) &&
                            std::abs(a - b) <= tolerance * (std::abs(b) + std::max(typical, 0.01));
      if (is_close || a == b || (std::isnan(a) && std::isnan(b))) continue;
      const bool is_undefined =
          key[0] == 'd' && ((std::isfinite(a) && !std::isfinite(b)) ||
                            (first.shape() == want.shape() && std::isnan(values[n])));
      outcome = {is_undefined ? Verdict::undefined : Verdict::wrong,
                 fmt::format("{} has {} at {}, not {}", key, a, n, b)};
      if (!is_undefined) return outcome;
    }
  }
  return outcome;
}

Outcome judge(const Case& given) try {
  const TensorMap answers = given.answers();
  return given.wanted.empty() ? Outcome{Verdict::accepted} : compare(answers, given.wanted, 1e-10);
} catch (const Lacking& lacking) {
  return {Verdict::left_out, lacking.what};
} catch (const Error& error) {
  return {given.wanted.empty() ? Verdict::passed : Verdict::refused, error.what()};
}

}  // namespace conformance
