#include "sketch/dataset.h"

#include <spool/spool.h>

#include <algorithm>
#include <filesystem>
#include <set>

namespace sketch {
namespace {

using namespace spool;
namespace fs = std::filesystem;

constexpr std::int64_t most_classes = 65536;

std::string find_file(const std::string& folder, std::initializer_list<std::string_view> parts,
                      std::string_view kind) {
  std::error_code error;
  std::set<std::string> found;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    const auto says = [&](std::string_view word) { return name.find(word) != std::string::npos; };
    if (!name.starts_with('.') && !entry.is_directory() && says(kind) &&
        std::ranges::any_of(parts, says))
      found.insert(entry.path());
  }
  if (error)
    fail("cannot read the folder '{}': {}; --data names a folder of IDX files", folder,
         error.message());
  if (found.empty())
    fail("{} has no IDX file with '{}' and '{}' in its name, such as {}-{}-idx{}-ubyte.gz", folder,
         *parts.begin(), kind, *parts.begin(), kind, kind == "images" ? 3 : 1);
  std::string path = *found.begin();
  found.erase(path + ".gz");  // what `gunzip --keep` leaves
  if (found.size() > 1)
    fail("both {} and {} could be the {} {}", path, *found.rbegin(), *parts.begin(), kind);
  return path;
}

Examples read_examples(const std::string& folder, std::initializer_list<std::string_view> parts) {
  const std::string image_path = find_file(folder, parts, "images");
  const std::string label_path = find_file(folder, parts, "labels");
  const Tensor images = read_idx(image_path);
  const Tensor labels = read_idx(label_path);
  if (images.rank() < 3 || images.rank() > 4 || images.count() == 0) {
    fail("{} must hold images of [N, H, W] or [N, H, W, colours], not {}", image_path,
         images.shape());
  }
  if (is_floating(images.dtype()) && !(max(abs(images)).item() < 1e18))
    fail("{} has a pixel that is NaN or beyond 1e18", image_path);
  if (labels.shape() != Shape{images.size(0)} || !is_integer(labels.dtype())) {
    fail("{} must hold one integer for each of the {} images, not {}{}", label_path, images.size(0),
         labels.dtype(), labels.shape());
  }
  if (max(labels < 0).item<bool>() || max(labels).item<std::int64_t>() >= most_classes) {
    fail("the labels in {} must be from 0 to {}", label_path, most_classes - 1);
  }
  return {images.rank() == 3 ? unsqueeze(images, 1) : permute(images, {0, 3, 1, 2}), labels};
}

Examples part_of(const Examples& examples, const SliceOptions& rows) {
  return {slice(examples.images, rows), slice(examples.labels, rows)};
}

}  // namespace

Dataset read_dataset(const std::string& folder, HeldOut held_out) {
  Examples training = read_examples(folder, {"train"});
  Examples rest;
  if (held_out == HeldOut::test_set) {
    rest = read_examples(folder, {"t10k", "test"});
  } else {
    if (training.size() < 6) fail("--validate needs at least 6 training images");
    const std::int64_t cut = training.size() - training.size() / 6;
    rest = part_of(training, {.start = cut});
    training = part_of(training, {.end = cut});
  }
  if (rest.images.shape().without(0) != training.images.shape().without(0)) {
    fail("the training images in {} are {}, but the test images are {}", folder,
         training.images.shape().without(0), rest.images.shape().without(0));
  }
  return {training, rest, maximum(max(training.labels), max(rest.labels)).item<std::int64_t>() + 1};
}

}  // namespace sketch
