#include "training/hub/weights.h"

#include <fmt/format.h>

#include <algorithm>

#include "checkpoint/bundle/thread_team.h"
#include "core/error.h"
#include "training/hub/numbers.h"

namespace troupe::training::hub {
namespace {

using checkpoint::StoredTensor;
using checkpoint::StoredTensors;

/// How many numbers a thread reads at a time.
constexpr std::int64_t kChunk = 1 << 20;
constexpr int kMostThreads = 8;
/// Qwen3 has a bias on all four of attention's layers or on none, so an export fills in zeros.
constexpr std::string_view kOutputBias = "self_attn.o_proj.bias";

void refuse_other_formats(FileSystem& fs, const Path& folder) {
  if (exists(fs, folder / checkpoint::kSafetensorsFile) ||
      exists(fs, folder / checkpoint::kSafetensorsIndex)) {
    return;
  }
  for (const Path name : fs.list(folder)) {
    const Path type = name.extension();
    if (type == ".safetensors") {
      throw InputError(fmt::format("{:?} has {:?}, but neither {} nor {}; download what is missing",
                                   folder.string(), name.string(), checkpoint::kSafetensorsFile,
                                   checkpoint::kSafetensorsIndex));
    }
    if (name.string().starts_with("pytorch_model") || type == ".h5" || type == ".msgpack") {
      throw InputError(fmt::format(
          "{:?} has its weights in {:?}, and troupe reads only safetensors; download the model's "
          "{}, or make it with transformers' from_pretrained and save_pretrained",
          folder.string(), name.string(), checkpoint::kSafetensorsFile));
    }
  }
}

/// The folder's tensors by their bare names, without leftovers. Of tensors that are tied,
/// some writers keep any one, which then also stands under the name `embeddings`.
StoredTensors open_tensors(FileSystem& fs, const Path& folder, std::string_view embeddings,
                           bool tied) {
  refuse_other_formats(fs, folder);
  StoredTensors tensors;
  for (const auto& [name, tensor] : checkpoint::open_safetensors(fs, folder)) {
    if (is_leftover(name)) continue;
    if (!is_weight_type(tensor.dtype)) {
      throw InputError(fmt::format(
          "{:?} stores {:?} as {}; troupe reads float32, bfloat16 and float16, and no quantized "
          "weights",
          tensor.path.string(), name, name_of(tensor.dtype)));
    }
    const auto [other, is_new] = tensors.emplace(bare_name(name), tensor);
    if (is_new) continue;
    throw InputError(
        fmt::format("{:?} has both {:?} and {:?}", folder.string(), other->second.name, name));
  }
  for (const auto& [name, tensor] : tensors) {
    if (repeats_embeddings(name) && (tied || name != kOutputTensor)) {
      tensors.emplace(embeddings, tensor);
    }
  }
  return tensors;
}

/// One thread's memory.
struct Scratch {
  std::vector<std::byte> stored;
  std::vector<float> untransposed;
  std::vector<float> unrounded;
  std::vector<std::byte> for_device;
};

void read_floats(const StoredTensor& tensor, std::int64_t first, std::span<float> to,
                 Scratch& scratch) {
  if (tensor.dtype == DType::kFloat32) return tensor.read(first, std::as_writable_bytes(to));
  scratch.stored.resize(to.size() * size_of(tensor.dtype));
  tensor.read(first, scratch.stored);
  widen(tensor.dtype, scratch.stored, to);
}

bool are_equal(const StoredTensor& first, const StoredTensor& second) {
  if (first.shape != second.shape) return false;
  Scratch scratch;
  std::vector<float> left;
  std::vector<float> right;
  const std::int64_t count = element_count(first.shape);
  for (std::int64_t at = 0; at < count && left == right; at += kChunk) {
    left.resize(std::min(kChunk, count - at));
    right.resize(left.size());
    read_floats(first, at, left, scratch);
    read_floats(second, at, right, scratch);
  }
  return left == right;
}

bool is_zero(const StoredTensor& tensor) {
  Scratch scratch;
  std::vector<float> values(element_count(tensor.shape));
  read_floats(tensor, 0, values, scratch);
  return std::ranges::all_of(values, [](float value) { return value == 0; });
}

/// Some rows of a link, counted from its first, and where they go.
struct Task {
  const Weights::Source* source;
  Range rows;
  std::byte* to;
  DType dtype;

  [[nodiscard]] std::size_t count() const { return rows.size() * source->link.row_size(); }
};

void read_float_rows(const Task& task, std::span<float> to, Scratch& scratch) {
  const auto& [link, tensor] = *task.source;
  if (!link.transposed) return read_floats(tensor, task.rows.begin * link.row_size(), to, scratch);
  const std::int64_t count = task.rows.size();
  scratch.untransposed.resize(to.size());
  const std::span<float> columns = scratch.untransposed;
  if (count == link.rows.size()) {
    read_floats(tensor, 0, columns, scratch);
  } else {
    for (std::int64_t column = 0; column < link.columns; ++column) {
      read_floats(tensor, column * link.rows.size() + task.rows.begin,
                  columns.subspan(column * count, count), scratch);
    }
  }
  transpose(columns.data(), link.columns, count, count, to.data());
}

void read_rows(const Task& task, std::byte* to, Scratch& scratch) {
  const auto& [link, tensor] = *task.source;
  const std::span bytes(to, task.count() * size_of(task.dtype));
  if (tensor.dtype == task.dtype && !link.transposed) {
    tensor.read(task.rows.begin * link.row_size(), bytes);
  } else if (task.dtype == DType::kFloat32) {
    read_float_rows(task, {reinterpret_cast<float*>(to), task.count()}, scratch);
  } else {
    scratch.unrounded.resize(task.count());
    read_float_rows(task, scratch.unrounded, scratch);
    // A weight that is not finite shows in the loss or the logits.
    std::ignore = narrow(scratch.unrounded, task.dtype, bytes);
  }
}

void add_tasks(const checkpoint::Piece& piece, const Weights::Source& source,
               std::vector<Task>& tasks) {
  const TensorLink& link = source.link;
  const std::int64_t end = std::min(piece.rows.end, link.rows.end);
  // A transposed task takes a read for each column, so it is worth making larger.
  const std::int64_t most_rows = ceil_div(link.transposed ? 4 * kChunk : kChunk, link.row_size());
  for (auto row = std::max(piece.rows.begin, link.rows.begin); row < end; row += most_rows) {
    const std::int64_t first = (row - piece.rows.begin) * link.row_size();
    tasks.push_back({&source,
                     {row - link.rows.begin, std::min(row + most_rows, end) - link.rows.begin},
                     static_cast<std::byte*>(piece.values) + first * size_of(piece.dtype),
                     piece.dtype});
  }
}

/// A wrong model differs in hundreds of tensors.
std::string first_few(const std::vector<std::string>& problems) {
  constexpr std::size_t kShown = 8;
  const std::span shown(problems.data(), std::min(kShown, problems.size()));
  std::string text = fmt::format("\n  {}", fmt::join(shown, "\n  "));
  if (problems.size() > kShown) text += fmt::format("\n  and {} more", problems.size() - kShown);
  return text;
}

}  // namespace

bool output_is_tied(FileSystem& fs, const Path& folder, const compute::ModelConfig& config) {
  const std::string name(bare_name(tensor_links(config).front().tensor));
  const StoredTensors tensors = open_tensors(fs, folder, name, /*tied=*/true);
  bool tied = true;
  for (const auto& [copy_name, copy] : tensors) {
    if (!repeats_embeddings(copy_name) || are_equal(copy, tensors.at(name))) continue;
    if (copy_name != kOutputTensor) {
      throw InputError(fmt::format(
          "in {:?}, {:?} differs from {:?}; troupe's encoder and decoder share their embeddings",
          folder.string(), copy.name, tensors.at(name).name));
    }
    tied = false;
  }
  return tied;
}

Weights::Weights(FileSystem& fs, const Path& folder, const compute::ModelConfig& config) {
  const std::vector<TensorLink> links = tensor_links(config);
  StoredTensors left = open_tensors(fs, folder, bare_name(links.front().tensor), config.tied);
  std::vector<std::string> problems;
  for (const TensorLink& link : links) {
    const auto found = left.find(bare_name(link.tensor));
    if (found == left.end()) {
      problems.push_back(link.tensor + " is missing");
      continue;
    }
    const StoredTensor& tensor = found->second;
    if (tensor.shape != link.shape()) {
      problems.push_back(fmt::format("{} has the shape {}, not {}", link.tensor,
                                     to_string(tensor.shape), to_string(link.shape())));
    }
    sources_[link.parameter].push_back({link, tensor});
    left.erase(found);
  }
  for (const auto& [name, tensor] : left) {
    if (repeats_embeddings(name)) continue;
    if (!name.ends_with(kOutputBias) || tensor.shape != Shape{config.width}) {
      problems.push_back(fmt::format("{:?} has no place in the model", tensor.name));
    } else if (!is_zero(tensor)) {
      problems.push_back(
          fmt::format("{:?} is not zero; of attention_bias, troupe has all but the output layer's",
                      tensor.name));
    }
  }
  if (!problems.empty()) {
    throw InputError(fmt::format("the tensors in {:?} do not fit its config.json:{}",
                                 folder.string(), first_few(problems)));
  }
}

void Weights::read(const checkpoint::RestoreRequest& request) const {
  for (const checkpoint::Variable& variable : request.layout.variables) {
    const auto found = sources_.find(variable.path);
    const TensorLink* last = found == sources_.end() ? nullptr : &found->second.back().link;
    if (last == nullptr || variable.shape.front() != last->rows.end ||
        element_count(variable.shape) != last->rows.end * last->row_size()) {
      throw InputError(fmt::format("the folder has no weights for {} of the shape {}",
                                   variable.path, to_string(variable.shape)));
    }
  }
  std::vector<Task> tasks;
  for (const checkpoint::Piece& piece : request.pieces) {
    for (const Source& source : sources_.at(piece.variable)) add_tasks(piece, source, tasks);
  }
  std::vector<Scratch> scratches(std::clamp(request.threads, 1, kMostThreads));
  checkpoint::ThreadTeam team;
  team.run(tasks.size(), scratches.size(), [&](std::size_t index, std::size_t thread) {
    const Task& task = tasks[index];
    Scratch& scratch = scratches[thread];
    if (!request.upload) return read_rows(task, task.to, scratch);
    scratch.for_device.resize(task.count() * size_of(task.dtype));
    read_rows(task, scratch.for_device.data(), scratch);
    team.on_caller([&] { request.upload(task.to, scratch.for_device); });
  });
}

}  // namespace troupe::training::hub
