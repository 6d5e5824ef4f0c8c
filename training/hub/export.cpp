#include "training/hub/export.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <thread>

#include "checkpoint/bundle/reader.h"
#include "checkpoint/names.h"
#include "checkpoint/retry.h"
#include "checkpoint/state_graph.h"
#include "training/hub/config.h"
#include "training/hub/export_files.h"
#include "training/hub/numbers.h"
#include "training/hub/saved_model.h"
#include "training/hub/weights.h"

namespace troupe::training::hub {
namespace {

using compute::ModelConfig;

/// How many numbers are converted and written at a time.
constexpr std::int64_t kChunk = 1 << 20;

struct Output {
  TensorLink link;
  /// Multiplies the parameter. With 0, there is none to read.
  float scale = 1;
};

/// Adds what makes transformers compute the same for options that it combines in fewer ways.
std::vector<Output> outputs_of(const ModelConfig& model) {
  std::vector<Output> outputs;
  for (const TensorLink& link : tensor_links(model)) {
    outputs.push_back({link});
    if (model.qk_norm && model.qkv_bias && link.tensor.ends_with("o_proj.weight")) {
      const std::string bias = link.tensor.substr(0, link.tensor.rfind('.')) + ".bias";
      outputs.push_back({{.tensor = bias, .rows = link.rows}, 0});
    }
  }
  // Its T5 scales the output if, and only if, it is tied.
  if (model.name == "t5" && model.tied && !model.scale_output) {
    outputs.push_back(outputs.front());
    outputs.back().link.tensor = kOutputTensor;
  } else if (model.name == "t5" && !model.tied && model.scale_output) {
    outputs.back().scale = 1 / std::sqrt(static_cast<float>(model.width));
  }
  return outputs;
}

/// Reads a saved model one parameter at a time.
class ParameterReader {
 public:
  ParameterReader(FileSystem& fs, const SavedModel& model) {
    const ModelConfig& config = model.settings.model;
    if (model.metadata) {
      bundle_.emplace(fs, checkpoint::bundle_prefix(model.folder));
    } else {
      hub_weights_.emplace(fs, model.folder, config);
    }
    for (const TensorLink& link : tensor_links(config)) {
      shapes_[link.parameter] =
          link.columns > 0 ? Shape{link.rows.end, link.columns} : Shape{link.rows.end};
    }
  }

  /// The link's rows, until the next call.
  const float* rows_of(const TensorLink& link) {
    if (link.parameter != held_) read(link.parameter);
    return values_.data() + link.rows.begin * link.row_size();
  }

 private:
  void read(const std::string& parameter) {
    const Shape& shape = shapes_.at(parameter);
    values_.resize(std::max<std::size_t>(values_.size(), element_count(shape)));
    if (hub_weights_) {
      hub_weights_->read(
          {.pieces = {{parameter, "", {0, shape.front()}, values_.data()}}, .threads = threads_});
    } else {
      const checkpoint::ReadTarget target{checkpoint::tensor_key(parameter),
                                          checkpoint::whole_slice(shape), values_.data()};
      const checkpoint::Entry& entry = bundle_->entry(target.name);
      if (entry.shape != shape || entry.dtype != DType::kFloat32) {
        throw InputError(fmt::format("{} in {:?} is not float32 {}, as its settings say", parameter,
                                     bundle_->prefix().string(), to_string(shape)));
      }
      bundle_->read_into({&target, 1}, threads_);
    }
    held_ = parameter;
  }

  std::optional<Weights> hub_weights_;
  std::optional<checkpoint::BundleReader> bundle_;
  int threads_ = static_cast<int>(std::clamp(std::thread::hardware_concurrency(), 1U, 4U));
  std::map<std::string, Shape> shapes_;
  std::string held_;
  std::vector<float> values_;
};

[[noreturn]] void refuse_values(const std::string& tensor, std::span<const float> values,
                                DType dtype) {
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    throw InputError(tensor + " holds a NaN or an infinity");
  }
  const float largest = std::ranges::max(values, {}, [](float value) { return std::abs(value); });
  throw InputError(fmt::format("{} holds {}, which is too large for {}; use --dtype {}", tensor,
                               largest, name_of(dtype),
                               dtype == DType::kFloat16 ? "bf16" : "fp32"));
}

void write_tensor(const Output& output, ParameterReader& reader, DType dtype,
                  const checkpoint::TensorSink& sink) {
  const TensorLink& link = output.link;
  const float* source = output.scale == 0 ? nullptr : reader.rows_of(link);
  const Shape shape = link.shape();
  const std::int64_t row_size = element_count(shape) / shape.front();
  const std::int64_t most_rows = ceil_div(kChunk, row_size);
  std::vector<float> changed;
  std::vector<std::byte> stored;
  for (std::int64_t row = 0; row < shape.front(); row += most_rows) {
    const std::int64_t rows = std::min(most_rows, shape.front() - row);
    const auto count = static_cast<std::size_t>(rows * row_size);
    const bool is_changed = link.transposed || output.scale != 1;
    changed.resize(is_changed ? count : 0);
    if (link.transposed) {
      transpose(source + row, row_size, rows, link.columns, changed.data());
    } else if (is_changed && source != nullptr) {
      std::ranges::transform(std::span(source + row * row_size, count), changed.begin(),
                             [&](float value) { return value * output.scale; });
    }
    const std::span values(is_changed ? changed.data() : source + row * row_size, count);
    stored.resize(count * size_of(dtype));
    if (!narrow(values, dtype, stored)) refuse_values(link.tensor, values, dtype);
    sink(stored);
  }
}

void check_destination(FileSystem& fs, const Path& out) {
  if (out.empty()) throw InputError("the name of the folder to write is empty");
  if (exists(fs, out) && !(is_directory(fs, out) && fs.list(out).empty())) {
    throw InputError(fmt::format("{:?} already exists; name a new folder", out.string()));
  }
  for (Path place = std::filesystem::weakly_canonical(std::filesystem::absolute(out));
       place.has_relative_path(); place = place.parent_path()) {
    if (checkpoint::number_after(checkpoint::kCheckpointPrefix, place.filename().string()) &&
        exists(fs, place.parent_path() / checkpoint::kSettingsFile)) {
      throw InputError(fmt::format("a run may remove {:?} with all in it; name a folder outside",
                                   place.string()));
    }
  }
}

/// Into a folder that stays, as it may be a mount point or someone's working directory.
void move_files(FileSystem& fs, const Path& from, const Path& to) {
  std::vector<std::string> names = fs.list(from);
  std::erase(names, kConfigFile);
  names.emplace_back(kConfigFile);
  if (fs.list(to).size() > 1) {
    throw InputError(fmt::format("{:?} is no longer empty; name a new folder", to.string()));
  }
  try {
    for (const std::string& name : names) {
      if (name == kConfigFile) fs.sync_directory(to);
      fs.rename(from / name, to / name);
    }
  } catch (const IoError&) {
    for (const std::string& name : names) checkpoint::try_to([&] { fs.remove(to / name); });
    throw;
  }
  fs.remove(from);
}

void publish(FileSystem& fs, const Path& out, const std::function<void(const Path&)>& fill) {
  const bool is_there = exists(fs, out);
  const Path home = is_there ? out : parent_of(out);
  const Path draft = home / ("exporting-" + unique_suffix());
  make_directories(fs, home);
  try {
    fs.make_directory(draft);
    fill(draft);
    fs.sync_directory(draft);
    if (is_there) {
      move_files(fs, draft, out);
    } else {
      fs.rename(draft, out);
    }
    fs.sync_directory(home);
  } catch (const std::exception&) {
    checkpoint::try_to([&] { remove_tree(fs, draft); });
    throw;
  }
}

}  // namespace

Exported export_model(FileSystem& fs, const std::string& model, const Path& out,
                      const ExportOptions& options) {
  check_destination(fs, out);
  const SavedModel saved = read_model(fs, model);
  const std::optional<data::Tokenizer> tokenizer =
      tokenizer_of(fs, saved, options.tokenizer, "--tokenizer");
  const auto files = export_files(saved.settings.model, options.dtype, tokenizer);
  const std::vector<Output> outputs = outputs_of(saved.settings.model);

  Exported exported{.source = saved.folder, .has_tokenizer = tokenizer.has_value()};
  std::vector<checkpoint::TensorSpec> specs;
  for (const Output& output : outputs) {
    specs.push_back({output.link.tensor, options.dtype, output.link.shape()});
    exported.bytes += specs.back().bytes();
  }
  ParameterReader reader(fs, saved);
  publish(fs, out, [&](const Path& draft) {
    exported.weight_files = checkpoint::write_safetensors(
        fs, draft, specs, options.file_bytes, [&](std::size_t index, const auto& sink) {
          write_tensor(outputs[index], reader, options.dtype, sink);
        });
    for (const auto& [name, contents] : files) write_file(fs, draft / name, contents);
  });
  return exported;
}

}  // namespace troupe::training::hub
