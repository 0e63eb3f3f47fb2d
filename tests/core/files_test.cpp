#include <sys/resource.h>
#include <zlib.h>

#include <bit>
#include <csignal>
#include <filesystem>
#include <thread>

#include "checks.h"
#include "core/folder.h"

namespace {

using namespace std::string_literals;

std::string with_header(const std::string& header, std::size_t data_bytes) {
  const auto length = std::bit_cast<std::array<char, 8>>(std::uint64_t{header.size()});
  return std::string(length.data(), 8) + header + std::string(data_bytes, '\1');
}

}  // namespace

TEST_CASE("safetensors keep every dtype, layout and name") {
  const Folder folder;
  TensorMap tensors = {
      {"scalar", ones({})}, {"empty", zeros({0, 3})}, {"\"quoted\"\né", arange(1)}};
  for (int n = 0; n < 8; ++n)
    tensors[std::to_string(n)] = transpose(cast(reshape(arange(6), {2, 3}), static_cast<DType>(n)));
  save(folder.file, tensors, {{"note", "a \"b\""}});
  const TensorFile file(folder.file);
  CHECK_EQ(file.metadata().at("note"), "a \"b\"");
  CHECK_EQ(file.entries().size(), tensors.size());
  for (const auto& [name, tensor] : file.read_all()) {
    CHECK_EQ(to_string(tensor), to_string(tensors.at(name)));
    CHECK_EQ(file.entries().at(name).offset % size_of(tensor.dtype()), 0);
  }
}

TEST_CASE("a safetensors file that is cut anywhere, or has any byte changed, never crashes") {
  const Folder folder;
  save(folder.file, {{"a", ones({2, 2})}, {"b", arange(2)}});
  const std::string whole = folder.contents();
  for (std::size_t n = 0; n < whole.size(); ++n) {
    CHECK_REFUSED("truncated", TensorFile(folder.holding(whole.substr(0, n))));
    for (const char letter : {'9', '[', '-', '\xff'}) {
      CHECK_NOTHROW(error_of([&] {
        TensorFile(folder.holding(std::string(whole).replace(n, 1, 1, letter))).read_all();
      }));
    }
  }
}

TEST_CASE("inconsistent safetensors files are refused") {
  const Folder folder;
  const auto open = [&](const std::string& header, std::size_t bytes) {
    return TensorFile(folder.holding(with_header(header, bytes))).read_all();
  };
  const auto entry = [](const char* name, const char* shape, const char* offsets,
                        const char* type = "U8") {
    return fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{}]}})", name, type,
                       shape, offsets);
  };
  CHECK_VALUES(
      open("{" + entry("a", "1", "0,1") + "," + entry("b", "", "1,5", "I32") + "} ", 5).at("b"),
      {0x01010101});
  CHECK(open("{}", 0).empty());
  CHECK_REFUSED("trail", open("{" + entry("a", "1", "0,1") + "}", 2));
  CHECK_REFUSED("hole", open("{" + entry("a", "1", "1,2") + "}", 2));
  CHECK_REFUSED("overlaps",
                open("{" + entry("a", "2", "0,2") + "," + entry("b", "1", "1,2") + "}", 2));
  CHECK_REFUSED("'a' twice",
                open("{" + entry("a", "1", "0,1") + "," + entry("a", "1", "0,1") + "}", 1));
  CHECK_REFUSED("need 3 bytes", open("{" + entry("a", "3", "0,1") + "}", 1));
  CHECK_REFUSED("too large", open("{" + entry("a", "4294967296,4294967296", "0,0") + "}", 0));
  CHECK_REFUSED("truncated", open("{" + entry("a", "1000000000000", "0,1000000000000") + "}", 1));
  CHECK_REFUSED("whole numbers", open("{" + entry("a", "-1", "0,1") + "}", 1));
  CHECK_REFUSED("no dtype I8", open("{" + entry("a", "1", "0,1", "I8") + "}", 1));
  CHECK_REFUSED("not an object", open(R"({"a":[1]})", 0));
  CHECK_REFUSED("too deeply", open(R"({"a":{"b":)" + std::string(100'000, '['), 0));
  CHECK_REFUSED("not a string", open(R"({"__metadata__":{"a":1}})", 0));
  CHECK_REFUSED("not a safetensors file", TensorFile(folder.holding("some text, but no tensors")));
  CHECK_REFUSED("No such file", TensorFile(folder.root / "missing"));
  CHECK_REFUSED("not a regular file", TensorFile(folder.root));
}

TEST_CASE("a failed save leaves the old file whole, and nothing beside it") {
  const Folder folder;
  folder.holding("old");
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit small = {1000, limit.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const std::string message = error_of([&] { save(folder.file, {{"a", ones({1000})}}); });
  setrlimit(RLIMIT_FSIZE, &limit);
  std::signal(SIGXFSZ, handler);

  CHECK_EQ(message, "cannot write " + folder.file + ": File too large");
  CHECK_REFUSED("UTF-8", save(folder.file, {{"\xff", ones({1})}}));
  CHECK_REFUSED("not a regular file", save(folder.root, {{"a", ones({1})}}));
  CHECK_EQ(folder.contents(), "old");
  CHECK_EQ(std::distance(std::filesystem::directory_iterator(folder.root), {}), 1);
}

TEST_CASE("writers of one path take turns") {
  const Folder folder;
  const auto write = [&](int value) {
    for (int n = 0; n < 20; ++n)
      save(folder.file, {{"a", full({1000 * std::int64_t{value}}, value)}});
  };
  std::thread other(write, 2);
  write(1);
  other.join();
  const Tensor last = TensorFile(folder.file).read("a");
  CHECK_EQ(mean(last).item() * 1000, last.count());
  CHECK_EQ(std::distance(std::filesystem::directory_iterator(folder.root), {}), 1);
}

TEST_CASE("load writes in place, and only if everything fits") {
  const Folder folder;
  Linear saved(2, 3);
  Linear loaded(2, 3);
  const Parameter tied = loaded.weight;
  const Numbers before = numbers(tied);
  save(folder.file, {{"weight", saved.weight}, {"extra", ones({1})}});
  CHECK_REFUSED("\n  missing: bias\n  unexpected: extra", load(folder.file, loaded));
  save(folder.file, {{"weight", saved.weight}, {"bias", ones({2})}});
  CHECK_REFUSED("bias is f32[2], not f32[3]", load(folder.file, loaded));
  CHECK_VALUES(tied, before);
  save(folder.file, saved);
  load(folder.file, loaded);
  CHECK_VALUES(tied, numbers(saved.weight));
}

TEST_CASE("large tensors of any layout are saved and loaded in little memory" * heavy) {
  const Folder folder;
  Runtime runtime({.device = tested_device()});
  const RuntimeScope scope(runtime);
  const Tensor wide = transpose(uniform({600'000, 8}));  // one row is more than a piece
  const Tensor tall = uniform({3001, 1000});
  const Tensor wide_again = zeros(wide.shape(), f64);
  const Tensor tall_again = zeros({1000, 3001});
  runtime.release_cached_memory();
  const std::int64_t before = runtime.memory().reserved;
  save(folder.file, {{"wide", wide}, {"tall", tall}});
  load(folder.file, {{"wide", wide_again}, {"tall", tall_again}},
       {.transpose = {"tall"}, .convert = true});
  CHECK_LT(runtime.memory().reserved - before, 4 * tall.count());
  CHECK_EQ(sum(wide != wide_again).item(), 0);
  CHECK_EQ(sum(tall != transpose(tall_again)).item(), 0);
}

TEST_CASE("a conversion that overflows names the tensor, and changes nothing") {
  const Folder folder;
  const TensorMap narrow = {{"a", zeros({2}, {DType::f16})}, {"b", zeros({3}, {DType::f16})}};
  save(folder.file, {{"a", ones({2})}, {"b", tensor_of({1, -70'000, inf})}});
  CHECK_REFUSED("b has a value of size 70000, which is too large for f16",
                load(folder.file, narrow, {.convert = true}));
  CHECK_VALUES(narrow.at("a"), {0, 0});
  save(folder.file, {{"a", ones({2})}, {"b", tensor_of({65'519, nan_value, -inf})}});
  load(folder.file, narrow, {.convert = true});
  CHECK_VALUES(narrow.at("b"), {65'504, nan_value, -inf});
  save(folder.file, {{"a", full({}, 1e300, f64)}});
  CHECK_REFUSED("too large for f32", load(folder.file, {{"a", zeros({})}}, {.convert = true}));
}

TEST_CASE("save follows symbolic links to a file that does not exist yet") {
  namespace fs = std::filesystem;
  const Folder folder;
  fs::create_directory(folder.root / "runs");
  fs::create_symlink("runs/next", folder.file);
  fs::create_symlink("../weights", folder.root / "runs/next");
  save(folder.file, {{"a", ones({1})}});
  CHECK((fs::is_symlink(folder.file) && fs::is_symlink(folder.root / "runs/next")));
  CHECK(TensorFile(folder.root / "weights").contains("a"));
  fs::create_symlink("loop", folder.root / "loop");
  CHECK_REFUSED("symbolic links", save(folder.root / "loop", {{"a", ones({1})}}));
  fs::create_symlink("nowhere/weights", folder.root / "lost");
  CHECK_REFUSED("No such file", save(folder.root / "lost", {{"a", ones({1})}}));
}

TEST_CASE("files that are mistaken for safetensors are named") {
  const Folder folder;
  const std::string pointer =
      "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n";
  CHECK_REFUSED("Git LFS pointer", TensorFile(folder.holding(pointer)));
  CHECK_REFUSED("Git LFS pointer", read_csv(folder.file));
  CHECK_REFUSED("in shards",
                TensorFile(folder.holding(
                    "{\n  \"metadata\": {\"total_size\": 8},\n  \"weight_map\": {}\n}")));
  for (const std::string& start :
       {"PK\3\4\0\0\b\b\0\0"s, "PK\3\4\0\0\0\0\0\0"s, "\x80\2\x8a\nl\xfc\x9c\x46\xf9"s})
    CHECK_REFUSED("PyTorch's .bin", TensorFile(folder.holding(start)));
  CHECK_REFUSED("read_npy", TensorFile(data_file("core/data/version-1.npy")));
}

TEST_CASE("IDX files of each type, gzipped or not") {
  const Folder folder;
  const auto idx = [](char type, const std::string& data) {
    return "\0\0"s + type + "\1\0\0\0\2"s + data;
  };
  CHECK_VALUES(read_idx(folder.holding(idx(0x08, "\xff\1"))), {255, 1});
  CHECK_VALUES(read_idx(folder.holding(idx(0x09, "\xff\1"))), {-1, 1});
  CHECK_VALUES(read_idx(folder.holding(idx(0x0B, "\xff\xfe\1\2"))), {-2, 258});
  CHECK_VALUES(read_idx(folder.holding(idx(0x0C, "\0\1\0\0\xff\xff\xff\xfd"s))), {65536, -3});
  CHECK_VALUES(read_idx(folder.holding(idx(0x0D, "\x3f\x80\0\0\xc0\0\0\0"s))), {1, -2});
  CHECK_VALUES(read_idx(folder.holding(idx(0x0E, "\x3f\xf0\0\0\0\0\0\0\xc0\0\0\0\0\0\0\0"s))),
               {1, -2});
  CHECK_REFUSED("longer than", read_idx(folder.holding(idx(0x08, "123"))));
  CHECK_REFUSED("not an IDX file", read_idx(folder.holding(idx(0x07, "12"))));
  CHECK_REFUSED("truncated", read_idx(folder.holding("\0\0\x08\2\0\xff\xff\xff\0\xff\xff\xff"s)));

  const std::string plain = idx(0x08, "\7\3");
  gzFile packing = gzopen(folder.file.c_str(), "wb");
  gzwrite(packing, plain.data(), static_cast<unsigned>(plain.size()));
  gzclose(packing);
  CHECK_VALUES(read_idx(folder.file), {7, 3});
  std::string packed_bytes = folder.contents();
  for (std::size_t n = 0; n < packed_bytes.size(); ++n)
    CHECK_REFUSED("truncated", read_idx(folder.holding(packed_bytes.substr(0, n))));
  packed_bytes[packed_bytes.size() - 6] ^= 1;
  CHECK_REFUSED("damaged", read_idx(folder.holding(packed_bytes)));
}
