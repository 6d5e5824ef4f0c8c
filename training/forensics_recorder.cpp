#include "training/forensics_recorder.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>
#include <sstream>
#include <utility>

namespace troupe::training {
namespace {

using compute::Exchange;
using compute::Matrix;
using compute::Operand;
using compute::Pass;

// In the order of Pass.
constexpr std::array kPassNames = {"forward", "backward", "optimizer"};
constexpr std::array kPassFolders = {"", "gradients/", "optimizer/"};

/// Without padding rows.
Shape shape_of(const Operand& operand) {
  if (operand.parameter == nullptr) {
    return operand.size() == 1 ? Shape{} : Shape{operand.rows, operand.cols};
  }
  if (!operand.parameter->is_matrix()) return {operand.cols};
  return {std::min(operand.rows, operand.parameter->rows()), operand.cols};
}

std::int64_t bytes_of(const Operand& operand) {
  return element_count(shape_of(operand)) * static_cast<std::int64_t>(size_of(operand.dtype));
}

HostTensor download(compute::Backend& backend, const Operand& operand) {
  HostTensor tensor{operand.dtype, shape_of(operand), std::vector<std::byte>(bytes_of(operand))};
  backend.download(tensor.bytes, operand.data);
  return tensor;
}

diagnostics::OperandFacts facts_of(const Operand& operand, std::string name,
                                   const HostTensor& values) {
  return {std::string(operand.role), std::move(name), std::string(name_of(values.dtype)),
          values.shape, diagnostics::range_of(values.view())};
}

std::string layer_of(const compute::WatchedOp& op) {
  if (!op.layer.empty()) return std::string(op.layer);
  return op.scope.empty() ? std::string(op.op) : fmt::format("{}/{}", op.scope, op.op);
}

std::vector<std::string> split_patterns(std::string text) {
  std::ranges::replace(text, ',', ' ');
  std::istringstream words(text);
  std::vector<std::string> patterns;
  for (std::string word; words >> word;) {
    if (word.ends_with('/')) word.pop_back();
    patterns.push_back(word);
  }
  return patterns;
}

}  // namespace

bool FiniteCheck::holds_for(const Matrix& values) {
  if (!values) return true;
  if (values.dtype != DType::kFloat64 && std::isfinite(sum_of(values))) return true;
  // A sum of finite numbers can overflow too.
  return !diagnostics::range_of(download(backend_, {"", values}).view()).has_inf_or_nan();
}

double FiniteCheck::sum_of(const Matrix& values) {
  constexpr std::size_t kRowOffset = 256;
  const bool is_fp32 = values.dtype == DType::kFloat32;
  if (const std::size_t bytes = kRowOffset + (is_fp32 ? 0 : values.cols * sizeof(float));
      bytes > scratch_bytes_) {
    scratch_ = backend_.allocate(bytes);
    scratch_bytes_ = bytes;
  }
  Matrix terms = values;
  if (!is_fp32) {
    terms = Matrix::dense(scratch_.get() + kRowOffset, DType::kFloat32, 1, values.cols);
    backend_.sum_rows(values, {terms});
  }
  double sum = 0;
  backend_.zero(scratch_.get(), sizeof sum);
  backend_.sum({terms.as<float>(), terms.size(), false, reinterpret_cast<double*>(scratch_.get())});
  backend_.download(std::as_writable_bytes(std::span(&sum, 1)), scratch_.get());
  return sum;
}

Recorder::Recorder(compute::Backend& backend, const RecorderOptions& options)
    : backend_(backend),
      rank_folder_(diagnostics::rank_folder(backend.collectives().rank())),
      patterns_(split_patterns(options.patterns)),
      seeks_fault_(options.seeks_fault),
      finite_(backend),
      allowance_(options.room),
      capture_{.device = fmt::format("/job:worker/replica:0/task:{}/device:{}:0",
                                     backend.collectives().rank(),
                                     backend.info().kind == "cpu" ? "CPU" : "GPU")} {}

compute::Watcher Recorder::watcher() {
  return [this](const compute::WatchedOp& op) { see(op); };
}

void Recorder::see(const compute::WatchedOp& op) {
  // Odd times are left for what an op reads without another having written it.
  time_ += 2;
  const bool is_seeking = seeks_fault_ && !fault_;
  if (op.exchange == Exchange::kSend) {
    const Operand& term = op.inputs.front();
    Sent& sent = sent_[std::string(op.layer)];
    sent.source = source_of(term);
    if (is_seeking) sent.facts = facts_of(term, sent.source.tensor(), download(backend_, term));
    return;
  }

  std::vector<Source> inputs;
  if (op.exchange == Exchange::kReceive) inputs.push_back(sent_.find(op.layer)->second.source);
  for (const Operand& input : op.inputs) {
    if (input) inputs.push_back(source_of(input));
  }
  const std::string node = name_node(op);
  add_node(node, op.op, inputs);
  if (first_embedding_.empty() && op.op == "embedding") first_embedding_ = node;

  const auto is_finite = [this](const Operand& output) { return finite_.holds_for(output); };
  if (is_seeking && !std::ranges::all_of(op.outputs, is_finite)) note_fault(op, node);
  for (std::int64_t slot = 0; slot < std::ssize(op.outputs); ++slot) {
    const Operand& output = op.outputs[slot];
    if (output) keep_if_watched(writers_[output.data] = {node, slot, time_}, output);
  }
}

std::string Recorder::name_node(const compute::WatchedOp& op) {
  if (std::exchange(micro_batch_, op.micro_batch) != op.micro_batch) uses_.clear();
  const std::string name =
      rank_folder_ + kPassFolders.at(static_cast<std::size_t>(op.pass)) + layer_of(op);
  const int earlier = uses_[name]++;
  return earlier == 0 ? name : fmt::format("{}_{}", name, earlier);
}

Recorder::Source Recorder::source_of(const Operand& input) {
  if (!input.is_weights && writers_.contains(input.data)) return writers_.at(input.data);
  std::string name(input.role);
  if (input.parameter != nullptr)
    name = (input.is_weights ? "" : "gradients/") + input.parameter->name;
  Source source{.node = rank_folder_ + name, .time = time_ - 1};
  if (add_node(source.node, input.is_weights ? "weights" : "input", {})) {
    keep_if_watched(source, input);
  }
  return source;
}

bool Recorder::add_node(const std::string& name, std::string_view op,
                        const std::vector<Source>& inputs) {
  if (!nodes_.insert(name).second) return false;
  diagnostics::GraphNode node{.name = name, .op = std::string(op), .device = capture_.device};
  for (const Source& input : inputs) {
    node.inputs.push_back(input.slot == 0 ? input.node : input.tensor());
  }
  capture_.graph.push_back(std::move(node));
  return true;
}

void Recorder::keep_if_watched(const Source& source, const Operand& operand) {
  const auto matches = [&](const std::string& pattern) {
    const auto fits = [&](const std::string& name) {
      return fnmatch(pattern.c_str(), name.c_str(), FNM_LEADING_DIR) == 0 ||
             fnmatch(pattern.c_str(), diagnostics::without_rank(name).c_str(), FNM_LEADING_DIR) ==
                 0;
    };
    return fits(source.node) || fits(source.tensor());
  };
  if (std::ranges::any_of(patterns_, matches) &&
      allowance_.take(source.tensor(), bytes_of(operand), capture_.left_out)) {
    keep(source, download(backend_, operand));
  }
}

void Recorder::keep(const Source& source, HostTensor values) {
  capture_.tensors.push_back({source.node, source.slot, source.time, std::move(values)});
}

void Recorder::note_fault(const compute::WatchedOp& op, const std::string& node) {
  const bool is_reduction = op.exchange == Exchange::kReceive;
  diagnostics::Fault fault{
      .order = time_ / 2,
      .rank = backend_.collectives().rank(),
      .device = capture_.device,
      .node = node,
      .op = std::string(op.op),
      .layer = layer_of(op),
      .pass = kPassNames.at(static_cast<std::size_t>(op.pass)),
      .is_reduction = is_reduction,
      .micro_batch = is_reduction || op.pass == Pass::kOptimizer ? -1 : op.micro_batch};

  // If room is short, it goes first to what is not finite, and then to the inputs.
  const auto examine_outputs = [&](bool finite) {
    for (std::int64_t slot = 0; slot < std::ssize(op.outputs); ++slot) {
      const Operand& output = op.outputs[slot];
      if (!output || finite_.holds_for(output) != finite) continue;
      fault.outputs.push_back(examine({node, slot, time_}, output));
    }
  };
  examine_outputs(false);
  if (is_reduction) fault.inputs.push_back(sent_.find(op.layer)->second.facts);
  for (const Operand& input : op.inputs) {
    if (input) fault.inputs.push_back(examine(source_of(input), input));
  }
  examine_outputs(true);
  fault_ = std::move(fault);
}

diagnostics::OperandFacts Recorder::examine(const Source& source, const Operand& operand) {
  HostTensor values = download(backend_, operand);
  diagnostics::OperandFacts facts = facts_of(operand, source.tensor(), values);
  if (facts.range.has_inf_or_nan() && operand.parameter == nullptr && !values.shape.empty()) {
    note_bad_rows(source, operand, values);
  }
  // One tensor can be two of an op's inputs.
  if (examined_.insert(facts.tensor).second &&
      allowance_.take(facts.tensor, bytes_of(operand), capture_.left_out)) {
    keep(source, std::move(values));
  }
  return facts;
}

void Recorder::note_bad_rows(const Source& source, const Operand& operand,
                             const HostTensor& values) {
  const std::string_view role = operand.role;
  if (role.ends_with("bias")) return;  // Attention's, which all sequences share.
  BadRows& bad = bad_rows_.emplace_back(BadRows{.row_count = operand.rows});
  const auto is_in = [&](const char* layer) {
    return source.node.find(layer) != std::string::npos;
  };
  if (role.ends_with("hidden") || role.ends_with("cell")) {
    bad.kind = BadRows::Kind::kSequences;
  } else if (role == "d_kv" || is_in("/encoder/") || is_in("/cross_kv") ||
             source.node == first_embedding_) {
    bad.kind = BadRows::Kind::kSource;
  }
  const std::size_t row_bytes = values.bytes.size() / operand.rows;
  for (std::int64_t row = 0; row < operand.rows; ++row) {
    const TensorView numbers{values.dtype, values.view().bytes.subspan(row * row_bytes, row_bytes)};
    if (diagnostics::range_of(numbers).has_inf_or_nan()) bad.rows.insert(row);
  }
}

std::vector<std::int64_t> Recorder::affected_examples(const Batch& batch) const {
  std::vector<std::int32_t> sequences(batch.segment_offsets.size());
  std::iota(sequences.begin(), sequences.end(), 0);
  // Where each segment's rows start, in the order of BadRows::Kind.
  const std::array<std::span<const std::int32_t>, 3> layouts = {
      batch.segment_offsets, batch.source.segment_offsets, sequences};

  std::set<std::size_t> segments;
  for (const BadRows& bad : bad_rows_) {
    // The names decide only between layouts that have equally many rows.
    const auto fits = [&](const auto& offsets) { return offsets.back() == bad.row_count; };
    const auto* layout = &layouts.at(static_cast<std::size_t>(bad.kind));
    if (!fits(*layout)) layout = std::ranges::find_if(layouts, fits);
    if (layout == layouts.end()) continue;
    for (const std::int64_t row : bad.rows) {
      segments.insert(std::ranges::upper_bound(*layout, row) - layout->begin() - 1);
    }
  }
  std::vector<std::int64_t> examples;
  for (const std::size_t segment : segments) {
    if (segment < batch.example_ids.size()) examples.push_back(batch.example_ids[segment]);
  }
  return examples;
}

void Recorder::keep_batch(const Batch& batch) {
  const auto keep_field = [&](const std::string& name, DType dtype, const auto& values) {
    add_node(rank_folder_ + name, "input", {});
    keep({rank_folder_ + name}, HostTensor::of(dtype, {std::ssize(values)}, values));
  };
  keep_field("batch/example_ids", DType::kInt64, batch.example_ids);
  keep_field("batch/segment_offsets", DType::kInt32, batch.segment_offsets);
  keep_field("batch/tokens", DType::kInt32, batch.tokens);
  keep_field("batch/targets", DType::kInt32, batch.targets);
  if (batch.source.tokens.empty()) return;
  keep_field("batch/source_segment_offsets", DType::kInt32, batch.source.segment_offsets);
  keep_field("batch/source_tokens", DType::kInt32, batch.source.tokens);
}

void Recorder::forget_tensors() {
  capture_.tensors.clear();
  capture_.left_out = {};
}

}  // namespace troupe::training
