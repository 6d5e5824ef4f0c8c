#include "compute/network.h"

namespace troupe::compute {
namespace {

std::unique_ptr<Model> build_model(const ModelConfig& config, ParameterLayout& layout, int ranks) {
  std::unique_ptr<Model> model = architectures().find(config.name).build(config, layout);
  layout.lay_out(ranks);
  return model;
}

}  // namespace

Network::Network(Backend& device, const LearnerOptions& options)
    : backend(device),
      config(resolve(options.model)),
      model(build_model(config, layout, backend.collectives().size())),
      arena(backend),
      store(backend, arena, layout, options.precision, options.sharding),
      tape(backend, arena, store),
      uploader(backend, arena, config) {
  for (Constant& constant : layout.constants()) {
    const std::span bytes = std::as_bytes(std::span(constant.values));
    std::byte* memory = constants.emplace_back(backend.allocate(bytes.size())).get();
    backend.upload(memory, bytes);
    constant.on_device = Matrix::dense(memory, DType::kFloat32, 1, std::ssize(constant.values));
  }
}

}  // namespace troupe::compute
