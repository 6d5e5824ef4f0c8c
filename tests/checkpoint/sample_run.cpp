#include "tests/checkpoint/sample_run.h"

#include <algorithm>

#include "checkpoint/catalog.h"
#include "checkpoint/state_graph.h"
#include "core/checksum.h"

namespace troupe::checkpoint {

StateLayout sample_layout(std::int64_t embedding_rows) {
  return {{{"embedding/weight", {embedding_rows, 5}, {"head/weight"}},
           {"blocks/0/qkv/weight", {7, 3}},
           {"blocks/0/norm.1/gain", {2}}},
          {"m", "v"}};
}

RankState::RankState(const StateLayout& layout, std::int64_t step, int rank, int ranks)
    : layout_(layout), rank_(rank) {
  std::vector<std::string> slots = layout.slots;
  slots.emplace_back();
  for (const Variable& variable : layout.variables) {
    const Range rows = even_part(variable.shape.front(), ranks, rank);
    for (const std::string& slot : slots) {
      if (rows.empty()) continue;
      Piece piece{variable.path, slot, rows};
      piece.values = values_.emplace_back(values_at(step, piece)).data();
      pieces_.push_back(piece);
    }
  }
}

std::vector<float> RankState::values_at(std::int64_t step, const Piece& piece) const {
  const Shape& shape = variable_of(layout_, piece).shape;
  const std::int64_t row_size = element_count(shape) / shape.front();
  const std::int64_t first = crc32c(piece.variable + piece.slot) % 1000 + step * 1009;
  std::vector<float> values(static_cast<std::size_t>(piece.rows.size() * row_size));
  std::int64_t next = first + piece.rows.begin * row_size;
  for (float& value : values) value = static_cast<float>(next++);
  return values;
}

void RankState::set_step(std::int64_t step) {
  for (const Piece& piece : pieces_) {
    std::ranges::copy(values_at(step, piece), static_cast<float*>(piece.values));
  }
}

bool RankState::holds_step(std::int64_t step) const {
  return std::ranges::equal(pieces_, values_, [&](const Piece& piece, const auto& values) {
    return values == values_at(step, piece);
  });
}

ShardRequest RankState::save_request(const Path& run, const SaveAttempt& attempt) const {
  return {run, attempt, rank_, attempt.step - 1, layout_, pieces_};
}

RestoreRequest RankState::restore_request(const Path& checkpoint) const {
  return {bundle_prefix(checkpoint), layout_, pieces_};
}

Metadata sample_metadata(std::int64_t step, std::optional<double> eval_loss) {
  return {.step = step,
          .update_count = step - 1,
          .score = eval_loss ? std::optional(Score{.loss = *eval_loss}) : std::nullopt,
          .settings = "[train]\nsteps = 100\n",
          .data_state = "position " + std::to_string(step),
          .attachments = {{"tokenizer.json", "{}"}}};
}

SampleJob::SampleJob(FileSystem& fs, Patience patience, Path run)
    : folder(fs, run,
             {std::chrono::milliseconds(0), patience,
              [this](const std::string& notice) { notices.push_back(notice); }}),
      fs_(fs),
      run_(std::move(run)),
      patience_(patience) {}

std::vector<ShardReceipt> SampleJob::write_shards(std::int64_t step, int ranks) {
  static CopyBuffer buffer(1);
  const SaveAttempt attempt{folder.job(), step, ++attempts_};
  std::vector<ShardReceipt> receipts;
  for (int rank = 0; rank < ranks; ++rank) {
    const RankState state(sample_layout(), step, rank, ranks);
    ShardRequest request = state.save_request(run_, attempt);
    request.patience = patience_;
    SaveProgress progress;
    receipts.push_back(write_shard(fs_, request, buffer, progress));
  }
  return receipts;
}

void SampleJob::save(std::int64_t step, std::optional<double> eval_loss) {
  folder.commit(write_shards(step), sample_metadata(step, eval_loss));
}

void check_resumable(FileSystem& fs, std::int64_t step, const Path& run) {
  const Path checkpoint = checkpoint_folder(run, step);
  const Metadata metadata = read_metadata(fs, checkpoint);
  const RankState state(sample_layout(), -1);
  restore_state(fs, state.restore_request(checkpoint));
  if (metadata.step != step || metadata.data_state != sample_metadata(step).data_state ||
      !state.holds_step(step)) {
    throw Error(checkpoint.string() + " holds wrong values");
  }
}

std::map<std::string, std::string> tree_of(FileSystem& fs, const Path& directory) {
  std::map<std::string, std::string> tree;
  for (const std::string& name : fs.list(directory)) {
    if (name.starts_with("beat-")) continue;
    const Path path = directory / name;
    const bool is_folder = is_directory(fs, path);
    tree[path] = is_folder ? "/" : read_file(fs, path);
    if (is_folder) tree.merge(tree_of(fs, path));
  }
  return tree;
}

}  // namespace troupe::checkpoint
