#include "training/local_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "compute/device.h"
#include "compute/network.h"
#include "compute/parallel/cores.h"
#include "diagnostics/log.h"
#include "training/batch_split.h"
#include "training/memory/job_plan.h"
#include "training/state_pieces.h"
#include "training/together.h"

namespace troupe::training {
namespace {

bool on_all_ranks(compute::Communicator& communicator, bool holds_here) {
  std::array<double, 1> dissent = {holds_here ? 0.0 : 1.0};
  communicator.sum(dissent);
  return dissent[0] == 0;
}

LocalModel::Reader bundle_reader(FileSystem& fs, const Path& prefix) {
  return [&fs, prefix](checkpoint::RestoreRequest request) {
    request.prefix = prefix;
    const checkpoint::StateDiff difference = checkpoint::restore_state(fs, request);
    if (difference.empty()) return;
    diagnostics::log().warning(
        fmt::format("{} differs from the model:\n{}", prefix.string(), difference.describe()));
  };
}

/// In the type that they are kept in, which without training may be bf16.
std::vector<checkpoint::Piece> weight_pieces(const compute::Network& network, int rank) {
  std::vector<checkpoint::Piece> pieces;
  for (const compute::ParameterGroup& group : network.layout.groups()) {
    for (const compute::Parameter& parameter : group.parameters()) {
      const compute::Matrix owned = network.store.owned_master(parameter);
      if (!owned) continue;
      pieces.push_back(
          {parameter.spec.name, "", group.owned_rows(parameter, rank), owned.data, owned.dtype});
    }
  }
  return pieces;
}

}  // namespace

DType choose_precision(compute::Communicator& communicator, const compute::DeviceInfo& device,
                       Precision wanted) {
  if (wanted == Precision::kFp32) return DType::kFloat32;
  if (wanted == Precision::kAuto) {
    return on_all_ranks(communicator, device.prefers_bf16) ? DType::kBfloat16 : DType::kFloat32;
  }
  together(communicator, [&] {
    if (device.supports_bf16) return;
    throw InputError(
        fmt::format("train.precision=bf16 cannot run on {}; use fp32 or auto", device.description));
  });
  return DType::kBfloat16;
}

std::unique_ptr<compute::Backend> open_backend(compute::Communicator& communicator,
                                               const Settings& settings) {
  compute::DeviceOptions options = device_options(settings);
  options.notify = [](const std::string& line) { diagnostics::log().warning(line); };
  std::unique_ptr<compute::Backend> backend;
  together(communicator, [&] { backend = compute::open_device(communicator, options); });
  return backend;
}

LocalModel::LocalModel(compute::Communicator& communicator, compute::Backend& backend,
                       const Settings& settings, Purpose purpose)
    : communicator_(communicator), backend_(backend) {
  const compute::RankPlace place = communicator.place();
  const DType precision = choose_precision(communicator, backend.info(), settings.train.precision);
  const bool trains = purpose == Purpose::kTraining;
  plan_ = plan_job(communicator, backend, {settings, precision, trains});
  micro_batch_rows_ =
      split_batch(batch_rows(settings.train),
                  plan_.micro_batch_size * rows_per_sequence(settings.train), place);
  compute::LearnerOptions options = learner_options(settings, precision);
  options.trains = trains;
  together(communicator, [&] {
    learner_ = std::make_unique<compute::Learner>(backend, options);
    reserve_planned(*learner_, plan_);
  });
  summary_ = fmt::format("{} with {} parameters, in {} on {} {} ({})", settings.model.name,
                         fmt::group_digits(plan_.parameters), precision_name(options), place.size,
                         place.size == 1 ? "rank" : "ranks", backend.info().description);
}

std::int64_t LocalModel::state_bytes() const {
  std::size_t bytes = 0;
  for (const compute::StatePiece& piece : learner_->state()) bytes += piece.bytes();
  return static_cast<std::int64_t>(bytes);
}

void LocalModel::load_state(FileSystem& fs, const Path& prefix, std::int64_t update_count) {
  load(bundle_reader(fs, prefix), /*with_optimizer=*/true);
  learner_->adopt_state(update_count);
}

void LocalModel::load_weights(FileSystem& fs, const Path& prefix) {
  load_weights(bundle_reader(fs, prefix));
}

void LocalModel::load_weights(const Reader& read) {
  load(read, /*with_optimizer=*/false);
  for (const compute::StatePiece& piece : learner_->state()) {
    if (!piece.slot.empty()) backend_.zero(piece.values, piece.bytes());
  }
  learner_->adopt_state(0);
}

void LocalModel::load(const Reader& read, bool with_optimizer) {
  checkpoint::RestoreRequest request{
      .layout = layout_of(*learner_, with_optimizer),
      .pieces = with_optimizer ? pieces_of(*learner_)
                               : weight_pieces(learner_->network(), communicator_.place().rank),
      .threads = compute::available_threads(communicator_)};
  if (!backend_.info().is_host) {
    request.upload = [this](void* to, std::span<const std::byte> from) {
      backend_.upload(to, from);
    };
  }
  together(communicator_, [&] { read(std::move(request)); });
}

checkpoint::ShardRequest LocalModel::describe_shard() const {
  checkpoint::ShardRequest request{.rank = communicator_.place().rank,
                                   .update_count = learner_->update_count(),
                                   .layout = layout_of(*learner_, /*with_optimizer=*/true),
                                   .pieces = pieces_of(*learner_)};
  if (!backend_.info().is_host) {
    request.download = [&backend = backend_](std::span<std::byte> to, const void* from) {
      backend.download_settled(to, from);
    };
  }
  return request;
}

}  // namespace troupe::training
