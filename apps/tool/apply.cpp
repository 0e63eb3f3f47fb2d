#include <spool/spool.h>

#include "tool/commands.h"

namespace tool {
namespace {

using namespace spool;

std::vector<Tensor> read_inputs(const LayerInfo& info, const TensorFile& file,
                                const std::string& path) {
  std::vector<Tensor> inputs;
  for (int n = 0; n < info.inputs.size() ||
                  (info.inputs.ends_in_list() && file.contains(info.inputs.name_of(n)));
       ++n) {
    const std::string name = info.inputs.name_of(n);
    if (!file.contains(name) && !info.inputs[n].is_optional)
      fail("{}: {} has no tensor '{}'", info.name, path, name);
    inputs.push_back(file.contains(name) ? file.read(name) : Tensor());
  }
  return inputs;
}

bool has_gradient(const Port& port, const Tensor& tensor) {
  return !port.is_constant && tensor.defined() && is_floating(tensor.dtype());
}

}  // namespace

void apply(const ApplyOptions& options) {
  const app::FlaggedRuntime runtime(options.runtime);
  const std::unique_ptr<AnyLayer> layer = make_layer(options.layer, options.settings);
  const LayerInfo& info = layer->info();
  const TensorFile file(options.in);
  std::vector<Tensor> inputs = read_inputs(info, file, options.in);

  const ModeScope mode(options.train ? Mode::training : Mode::test);
  Tape tape;
  std::vector<int> watched;
  for (int n = 0; n < std::ssize(inputs); ++n) {
    if (!has_gradient(info.inputs[n], inputs[n])) continue;
    tape.watch(inputs[n]);
    watched.push_back(n);
  }
  const std::vector<Tensor> outputs =
      call_all(*layer, std::vector<Argument>(inputs.begin(), inputs.end()));

  TensorMap results;
  std::vector<Tensor> seeded;
  std::vector<Tensor> seeds;
  bool wants_gradients = false;
  for (int n = 0; n < std::ssize(outputs); ++n) {
    const Tensor& output = results[info.outputs.name_of(n)] = outputs[n];
    const std::string name = "grad." + info.outputs.name_of(n);
    if (!file.contains(name)) continue;
    wants_gradients = true;
    if (watched.empty() || !has_gradient(info.outputs[n], output)) continue;
    const Tensor seed = file.read(name);
    if (seed.shape() != output.shape() || seed.dtype() != output.dtype()) {
      fail("{}: {} must be {}{} as the output is, not {}{}", info.name, name, output.dtype(),
           output.shape(), seed.dtype(), seed.shape());
    }
    seeded.push_back(output);
    seeds.push_back(seed);
  }
  if (wants_gradients) {
    tape.backward(seeded, seeds);
    for (const int n : watched) results["grad." + info.inputs.name_of(n)] = tape.grad(inputs[n]);
  }
  save(options.out, results);
}

}  // namespace tool
