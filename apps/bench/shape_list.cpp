// The cases of the sweep. A name says all that there is to say: see shapes.cpp.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "bench/bench.h"

namespace bench {
namespace {

constexpr auto model_products = std::to_array<std::string_view>(
    {// Transformers in training: BERT, GPT-2, ViT, a small Llama and the workloads' GPTs
     "m128-k768-n768", "m128-k768-n3072", "m128-k3072-n768", "m256-k768-n2304", "m197-k384-n1152",
     "m197-k1536-n384", "m256-k576-n1536", "m256-k576-n192", "m1024-k512-n512", "m2048-k512-n2048",
     "m2048-k128-n384", "m2048-k512-n128", "m64-k256-n10000",
     // The same when decoding
     "m1-k576-n1536", "m1-k768-n3072", "m1-k2048-n2048", "m2-k1536-n576", "m4-k1024-n4096",
     "m8-k768-n768", "m8-k2048-n2048",
     // A time step of LSTMs and GRUs
     "m1-k129-n400", "m32-k129-n400", "m8-k512-n2048", "m16-k512-n2048", "m20-k650-n2600",
     "m64-k256-n768", "m32-k1024-n1024",
     // Perceptrons and classifiers
     "m128-k784-n256", "m128-k256-n128", "m384-k768-n3072", "m384-k3072-n10", "m64-k3136-n128",
     "m32-k512-n1000", "m256-k256-n256", "m64-k64-n64", "m64-k16000-n10",
     // Many points through thin layers: fields, policies and graphs
     "m16384-k64-n64", "m16384-k2-n64", "m16384-k64-n1", "m1024-k32-n32", "m4096-k17-n64",
     "m4096-k256-n3", "m10000-k64-n10", "m2708-k1433-n16"});

/// Products with so few rows that their time goes into reading the weight.
constexpr auto decoding_products =
    std::to_array<std::string_view>({"m1-k576-n49152", "m1-k2048-n5632", "m1-k768-n3072",
                                     "m2-k1536-n576", "m4-k1024-n4096", "m8-k2048-n2048"});

constexpr auto model_convolutions = std::to_array<std::string_view>(
    {// First and last layers, with 1 to 3 channels
     "n64-c1-h28-w28-o32-k3", "n64-c1-h28-w28-o6-k5", "n32-c3-h32-w32-o64-k3",
     "n2-c3-h224-w224-o64-k7-s2", "n4-c3-h224-w224-o32-k3-s2", "n2-c3-h224-w224-o384-k16-s16-p0",
     "n4-c2-h64-w64-o16-k3", "n4-c64-h64-w64-o3-k3",
     // ResNet
     "n2-c64-h56-w56-o64-k3", "n4-c128-h28-w28-o128-k3", "n4-c256-h14-w14-o256-k3",
     "n4-c512-h7-w7-o512-k3", "n32-c256-h4-w4-o256-k3", "n32-c16-h32-w32-o16-k3",
     "n4-c64-h56-w56-o128-k3-s2", "n8-c128-h28-w28-o256-k1-s2", "n4-c256-h56-w56-o64-k1",
     // MobileNet, EfficientNet and ConvNeXt
     "n4-c32-h112-w112-o32-k3-g32", "n4-c144-h56-w56-o144-k3-s2-g144",
     "n32-c384-h8-w8-o384-k3-g384", "n8-c240-h28-w28-o240-k5-g240", "n4-c96-h28-w28-o96-k7-g96",
     "n8-c24-h56-w56-o144-k1",
     // ResNeXt, ShuffleNet and RegNet
     "n4-c128-h28-w28-o128-k3-g32", "n8-c240-h28-w28-o240-k1-g3", "n8-c128-h28-w28-o128-k3-s2-g8",
     // U-Net, DeepLab, DCGAN and DQN
     "n1-c32-h128-w128-o32-k3", "n8-c96-h32-w32-o32-k3", "n2-c128-h33-w33-o128-k3-d2",
     "n16-c64-h16-w16-o128-k4-s2", "n32-c4-h84-w84-o32-k8-s4-p0",
     // WaveNet
     "n4-c64-h1-w2048-o128-k3-d8"});

constexpr auto model_attentions = std::to_array<std::string_view>(
    {"b16-h4-l128-s128-d32-c1", "b4-h8-l256-s256-d64-c1", "b1-h4-l1024-s1024-d64-c1",
     "b4-h12-l128-s128-d64", "b4-h6-l197-s197-d64", "b64-h3-l49-s49-d32", "b1-h8-l1024-s77-d40",
     "b1-h32-l1-s1024-d128", "b1-h1-l1024-s1024-d64", "b1-h2-l512-s512-d128-c1",
     "b1-h1-l256-s256-d512"});

/// Draws the same numbers with any standard library, which its distributions would not.
class Draw {
 public:
  /// Each doubling from `least` to `most` is as likely as another.
  int size(int least, int most) {
    const double share = static_cast<double>(words_()) / 0x1p32;
    return static_cast<int>(least * std::pow((most + 1.0) / least, share));
  }
  int one_of(std::initializer_list<int> choices) {
    return choices.begin()[words_() % choices.size()];
  }

 private:
  std::mt19937 words_{17};  // NOLINT(bugprone-random-generator-seed): the list must not change
};

/// Multiplications that take long enough to be timed, and leave the sweep short.
bool is_worth_timing(double multiplications) {
  return multiplications > 1e6 && multiplications < 5e8;
}

std::string drawn_product(Draw& draw) {
  while (true) {
    const int m = draw.size(1, 8192);
    const int k = draw.size(4, 4096);
    const int n = draw.size(4, 4096);
    if (is_worth_timing(1.0 * m * k * n)) return fmt::format("m{}-k{}-n{}", m, k, n);
  }
}

std::string drawn_convolution(Draw& draw) {
  while (true) {
    const int n = draw.size(1, 32);
    const int g = draw.one_of({1, 1, 1, 2, 4});
    const int c = g * draw.size(4, 128);
    const int o = g * draw.size(4, 128);
    const int h = draw.size(6, 64);
    const int w = draw.size(6, 64);
    const int k = draw.one_of({1, 3, 3, 3, 5});
    const int s = draw.one_of({1, 1, 2});
    const int d = k == 1 ? 1 : draw.one_of({1, 1, 1, 2});
    if (is_worth_timing(1.0 * n * h * w * c * o * k * k / (g * s * s)))
      return fmt::format("n{}-c{}-h{}-w{}-o{}-k{}-s{}-d{}-g{}", n, c, h, w, o, k, s, d, g);
  }
}

std::string drawn_attention(Draw& draw) {
  while (true) {
    const int b = draw.size(1, 16);
    const int h = draw.size(1, 12);
    const int l = draw.size(16, 768);
    const int d = 8 * draw.size(2, 16);
    const int c = draw.one_of({0, 1});
    if (is_worth_timing(2.0 * b * h * l * l * d))
      return fmt::format("b{}-h{}-l{}-s{}-d{}-c{}", b, h, l, l, d, c);
  }
}

}  // namespace

std::vector<std::string> shape_names() {
  std::vector<std::string> names;
  const auto add = [&](std::string_view kind, std::string_view sizes,
                       std::initializer_list<std::string_view> forms) {
    for (const std::string_view form : forms) {
      const std::string name = fmt::format("{}-{}-{}", kind, sizes, form);
      if (std::ranges::find(names, name) == names.end()) names.push_back(name);
    }
  };
  Draw draw;
  for (const std::string_view sizes : model_products) add("product", sizes, {"y", "dx", "dw"});
  for (int n = 0; n < 18; ++n) add("product", drawn_product(draw), {"y", "dx", "dw"});
  for (const std::string_view sizes : model_convolutions) add("conv", sizes, {"y", "dx", "dw"});
  for (int n = 0; n < 10; ++n) add("conv", drawn_convolution(draw), {"y", "dx", "dw"});
  for (const std::string_view sizes : model_attentions) add("attention", sizes, {"y", "grad"});
  for (int n = 0; n < 3; ++n) add("attention", drawn_attention(draw), {"y", "grad"});
  for (const std::string_view sizes : decoding_products)
    add("product", sizes, {"y", "bf16", "f16"});
  return names;
}

}  // namespace bench
