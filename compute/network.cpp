#include "compute/network.h"

#include "compute/ops/ops.h"
#include "compute/parallel/counting_backend.h"

namespace troupe::compute {
namespace {

std::unique_ptr<Model> build_model(const ModelConfig& config, ParameterLayout& layout, int ranks) {
  std::unique_ptr<Model> model = architectures().find(config.name).build(config, layout);
  layout.lay_out(ranks);
  return model;
}

/// Finds the order by running one token through the model, on a back end that does nothing. The
/// first real pass could not: it must make the same calls as the later ones, which a GPU replays.
GatherOrder rehearse(const Network& network, DType precision, const TapeMode& mode) {
  const Collectives& ranks = network.backend.collectives();
  const auto backend = make_counting_backend(network.backend.info(), ranks.rank(), ranks.size());
  Arena arena(*backend);
  WeightStore store(*backend, arena, network.layout, precision, Sharding::kFull);
  Tape tape(*backend, arena, store);
  const DeviceBatch batch = BatchUploader(*backend, arena, network.config).upload({}, {});

  tape.begin(mode);
  const Tensor x = network.model->decode(tape, batch, network.model->encode(tape, batch.source));
  const OutputLayer output = network.model->output();
  tape.use(*output.group, [&] { return classifier_loss(tape, x, *output.table, batch, {}); });
  tape.backward();
  return store.gathered();
}

}  // namespace

Network::Network(Backend& device, const LearnerOptions& options)
    : backend(device),
      config(resolve(options.model)),
      model(build_model(config, layout, backend.collectives().size())),
      arena(backend),
      store(backend, arena, layout, options.precision, options.sharding, options.trains),
      tape(backend, arena, store),
      uploader(backend, arena, config) {
  for (Constant& constant : layout.constants()) {
    const std::span bytes = std::as_bytes(std::span(constant.values));
    std::byte* memory = constants.emplace_back(backend.allocate(bytes.size())).get();
    backend.upload(memory, bytes);
    constant.on_device = Matrix::dense(memory, DType::kFloat32, 1, std::ssize(constant.values));
  }
  if (options.sharding == Sharding::kFull && backend.collectives().size() > 1) {
    store.expect(
        rehearse(*this, options.precision, {}),
        rehearse(*this, options.precision, {.gradients = true, .recompute = options.recompute}));
  }
}

}  // namespace troupe::compute
