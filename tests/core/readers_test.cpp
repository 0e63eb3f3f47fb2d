// NumPy's files and CSV.

#include <random>

#include "checks.h"
#include "core/folder.h"

namespace {

std::string npy_with(const std::string& dictionary, const std::string& data) {
  return std::string("\x93NUMPY\x01\0", 8) + static_cast<char>(dictionary.size()) + '\0' +
         dictionary + data;
}

std::string npy_of(const std::string& descr, const std::string& shape, const std::string& data) {
  return npy_with("{'descr': " + descr + ", 'fortran_order': False, 'shape': " + shape + ", }",
                  data);
}

}  // namespace

TEST_CASE("NumPy's files of every dtype, order and version give the same tensors") {
  const Tensor x = reshape(arange(24), {2, 3, 4}) - 3;
  const TensorMap arrays = read_npz(data_file("core/data/types.npz"));
  CHECK_EQ(arrays.size(), 24);
  for (const auto& [name, array] : arrays) {
    INFO(name);
    const char kind = name[name.size() - 2];
    CHECK_VALUES(array,
                 numbers(kind == 'b' ? cos(x * std::numbers::pi) < 0 : x + (kind == 'u' ? 3 : 0)));
    CHECK((array.shape() == x.shape() && array.is_contiguous()));
  }
  CHECK(
      (arrays.at("F-big-u2").dtype() == DType::i32 && arrays.at("F-big-f2").dtype() == DType::f16));
  const TensorMap shapes = read_npz(data_file("core/data/shapes.npz"));
  CHECK((shapes.at("scalar").shape() == Shape() && shapes.at("empty").shape() == Shape{0, 3}));
  CHECK_VALUES(shapes.at("row"), {1, 1, 1});
  for (const int version : {1, 2, 3})
    CHECK_VALUES(read_npy(data_file(fmt::format("core/data/version-{}.npy", version))),
                 numbers(transpose(select(x, 0, 0))));
}

TEST_CASE("a NumPy file that cannot be read says why") {
  const Folder folder;
  const auto read = [&](const std::string& bytes) { return read_npy(folder.holding(bytes)); };
  CHECK_VALUES(read(npy_with(R"({"shape":(2L,),"descr":"|u1","fortran_order":False})", "ab")),
               {97, 98});
  CHECK_REFUSED(folder.file + ": it is truncated",
                read(npy_of("'<f4'", "(1000000000000,)", "abcd")));
  CHECK_REFUSED("too long", read(npy_of("'|u1'", "(1,)", "ab")));
  CHECK_REFUSED("pickles", read(npy_of("'|O'", "(1,)", "")));
  CHECK_REFUSED("records", read(npy_of("[('a', '<f4')]", "(1,)", "")));
  CHECK_REFUSED("dtype '<c8'", read(npy_of("'<c8'", "(1,)", "")));
  CHECK_REFUSED("too large for i64", read(npy_of("'<u8'", "()", std::string(8, '\xff'))));
  CHECK_REFUSED("at most 8 axes", read(npy_of("'|u1'", "(1,1,1,1,1,1,1,1,1)", "a")));
  CHECK_REFUSED("not a .npy file", read("1,2,3,4,5,6"));
  CHECK_REFUSED("read_npz", read_npy(data_file("core/data/shapes.npz")));
  CHECK_REFUSED("Not a zip archive", read_npz(data_file("core/data/version-1.npy")));

  std::filesystem::copy_file(data_file("core/data/shapes.npz"), folder.file,
                             std::filesystem::copy_options::overwrite_existing);
  std::string damaged = folder.contents();
  damaged[damaged.find("\xf0\x3f")] = 0;
  CHECK_REFUSED("row.npy: CRC error", read_npz(folder.holding(damaged)));
}

TEST_CASE("CSV as it is really saved gives the same table") {
  const Folder folder;
  for (const char* text :
       {"a,b c\n1.5,-2\n3e2,0.125\n", "\uFEFFa,b c\r\n1.5,-2\r\n300,.125",
        "a,b c\r1.5,-2\r300,0.125\r", "a;b c\n1,5;-2\n300;0,125\n", "a;b c\n1.5;-2\n300;0.125\n",
        "a\tb c\n1.5\t-2\n300\t0.125\n",
        "\n,\n \"a\" , b c,,\n\n+1.5, -2,,\n \n300.0,\"0.125\"\n\n,,,\n",
        "sep=|\na|b c\n1.5|-2\n300|0.125\n", "a,b c\n\"1,5\",-2\n300,\"0,125\"\n",
        "# a,b c\n1.5e+00,-2.0e+00\n3.0e+02,1.25e-01\n", "a \"b c\"\n  1.5   -2 \n300 0.125\n"}) {
    INFO(std::string(text));
    const CsvTable table = read_csv(folder.holding(text));
    CHECK(table.columns == std::vector<std::string>{"a", "b c"});
    CHECK_EQ(table.values.shape(), Shape{2, 2});
    CHECK_VALUES(table.values, {1.5, -2, 300, 0.125});
  }
  CHECK_VALUES(read_csv(folder.holding("1.5e3\t2\n")).values, {1500, 2});
  CHECK_VALUES(read_csv(folder.holding("1,5E3;2\n")).values, {1500, 2});
  CHECK_VALUES(read_csv(folder.holding("1e-400,0." + std::string(400, '0') + "1,Infinity")).values,
               {0, 0, inf});
  CHECK_REFUSED("does not fit f64",
                read_csv(folder.holding("1\n1" + std::string(400, '0') + "e-1")));
  CHECK_VALUES(read_csv(folder.holding("nan\n-inf\n2\n")).values, {nan_value, -inf, 2});
  CHECK(read_csv(folder.holding("\"x \"\"1\"\",\ny\"\n2\n")).columns ==
        std::vector<std::string>{"x \"1\",\ny"});
  CHECK_EQ(read_csv(folder.holding("9007199254740993"), {.dtype = DType::i64})
               .values.item<std::int64_t>(),
           9007199254740993);
}

TEST_CASE("CSV that is wrong or ambiguous names the line and the cause") {
  const Folder folder;
  const auto read = [&](const std::string& text, const CsvOptions& options = {}) {
    return read_csv(folder.holding(text), options).values;
  };
  CHECK_REFUSED(folder.file + ": line 4, column 2: 'x' is not a number", read("a,b\n1,2\n\n3,x\n"));
  CHECK_REFUSED("line 2, column 2: it is empty", read("1,2,3\n4,,6\n"));
  CHECK_REFUSED("line 2: it has 1 values, and the first row 2", read("1;2\n3\n4;5\n"));
  CHECK_REFUSED("line 2: a quote is never closed", read("a\n\"1\n"));
  CHECK_REFUSED("line 2: in 1.234", read("a;b\n1.234;5\n"));
  CHECK_VALUES(read("a;b\n1.234;5\n", {.dtype = DType::f64, .decimal = '.'}), {1.234, 5});
  CHECK_REFUSED("'1.234,5' is not a number", read("a;b\n1.234,5;5\n"));
  CHECK_REFUSED("'1,234' is not a number", read("a,b\n\"1,234\",0.5\n"));
  for (const char* text : {"0,1,2\n3,4,5\n", "1,b,2\n3,4,5\n"}) {
    CHECK_REFUSED("header or data", read(text));
    CHECK_VALUES(read(text, {.header = true}), {3, 4, 5});
  }
  CHECK_REFUSED("skip_lines", read("My data\na,b\n1,2\n"));
  CHECK_REFUSED("skip_lines", read("My data,\n,\na,b\n1,2\n"));
  CHECK_VALUES(read("My data\na,b\n1,2\n", {.skip_lines = 1}), {1, 2});
  CHECK_VALUES(read("x\n1,5\n2,25\n", {.decimal = ','}), {1.5, 2.25});
  CHECK_REFUSED("line 1, column 1: 'NA'", read("NA,NA\n1,2\n"));
  CHECK_REFUSED("write nan", read("1,2\n3,\n"));
  for (const char* text : {"a,b\n,\n1,2\n", "a\tb\n\t\n1\t2\n", "1\n\"\"\n2\n"}) {
    CHECK_REFUSED("line 2: all its fields are empty", read(text));
    CHECK_VALUES(read(text, {.skip_empty_rows = true}), {1, 2});
  }
  CHECK_VALUES(read("1e-400"), {0});
  CHECK_REFUSED("1e39 does not fit f32", read("1e39"));
  CHECK_REFUSED("1.5 does not fit i32", read("1.5", {.dtype = DType::i32}));
  CHECK_REFUSED("UTF-16", read(std::string("\xff\xfe"
                                           "1\0",
                                           4)));
  CHECK_REFUSED("no rows", read(""));
}

TEST_CASE("damaged files are read or refused, and nothing else") {
  const Folder folder;
  const auto bytes_of = [](const char* name) {
    return (std::ostringstream() << std::ifstream(data_file(name)).rdbuf()).str();
  };
  std::mt19937 choose(1);
  int refused = 0;
  for (const std::string& sample :
       {bytes_of("core/data/version-2.npy"), bytes_of("core/data/shapes.npz"),
        std::string("sep=;\n# c\n\"a\"\"\";b\r\n1,5;-2e3\n\n;\n3; 4")}) {
    for (int trial = 0; trial < 300; ++trial) {
      std::string bytes = sample;
      for (int edit = 0; edit <= trial % 3; ++edit)
        bytes.replace(choose() % bytes.size(), choose() % 3, choose() % 3,
                      sample[choose() % sample.size()]);
      const std::string& path = folder.holding(bytes);
      try {
        const std::size_t count =
            sample[0] == 'P' ? read_npz(path).size()
                             : (sample[0] == 's' ? read_csv(path).values : read_npy(path)).count();
        CHECK(count <= bytes.size());
      } catch (const Error& error) {
        CHECK(std::string_view(error.what()).starts_with("cannot read " + path));
        ++refused;
      }
    }
  }
  CHECK((refused > 300 && refused < 900));
}
