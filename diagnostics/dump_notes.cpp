#include "diagnostics/dump_notes.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/error.h"
#include "core/json.h"

namespace troupe::diagnostics {

using Json = nlohmann::json;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NumberRange, finite, nans, infinities, min, max)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OperandFacts, role, tensor, dtype, shape, range)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Fault, step, order, rank, rank_name, device, node, op, layer,
                                   pass, is_reduction, micro_batch, inputs, outputs, examples,
                                   affected_examples, also_on_ranks, received_by_ranks)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LeftOut, device, count, bytes, first)

void to_json(Json& json, const DumpNotes& notes) {
  json = {{"step", notes.step},
          {"expendable", notes.expendable},
          {"tensors", notes.tensors},
          {"bytes", notes.bytes},
          {"left_out", notes.left_out}};
  if (notes.fault) json["fault"] = *notes.fault;
}

void from_json(const Json& json, DumpNotes& notes) {
  json.at("step").get_to(notes.step);
  json.at("expendable").get_to(notes.expendable);
  json.at("tensors").get_to(notes.tensors);
  json.at("bytes").get_to(notes.bytes);
  json.at("left_out").get_to(notes.left_out);
  if (json.contains("fault")) notes.fault = json["fault"].get<Fault>();
}

namespace {

constexpr std::int64_t kMaxNotesMib = 64;

/// nlohmann would cast any fraction to an integer field, however large it is.
void check_whole_numbers(const Json& json) {
  if (json.is_number_float()) throw DamageError("a count is not a whole number");
  if (!json.is_structured()) return;
  for (const auto& [key, value] : json.items()) {
    if (key != "min" && key != "max") check_whole_numbers(value);
  }
}

template <class Number>
std::string short_list(const std::vector<Number>& numbers) {
  const auto shown = std::span(numbers).first(std::min<std::size_t>(numbers.size(), 16));
  return fmt::format("{}{}", fmt::join(shown, ", "), shown.size() < numbers.size() ? ", ..." : "");
}

}  // namespace

std::string headline(const Fault& fault) {
  const auto is_bad = [](const OperandFacts& operand) { return operand.range.has_inf_or_nan(); };
  const auto bad_input = std::ranges::find_if(fault.inputs, is_bad);
  const bool made_infinity = std::ranges::any_of(
      fault.outputs, [](const OperandFacts& output) { return output.range.infinities > 0; });
  const std::string op =
      fmt::format("{} in {} ({} pass, {})", fault.op, fault.layer, fault.pass, fault.rank_name);
  if (bad_input != fault.inputs.end()) {
    return fmt::format("{} was already not finite when it reached {}", bad_input->tensor, op);
  }
  return fmt::format("{} made {} from finite inputs", op, made_infinity ? "an infinity" : "a NaN");
}

std::vector<std::string> details(const Fault& fault) {
  std::vector<std::string> lines{fmt::format("  node {} on {}", fault.node, fault.device)};
  if (fault.micro_batch >= 0) lines.back() += fmt::format(", micro-batch {}", fault.micro_batch);
  const auto list = [&](std::string_view side, const std::vector<OperandFacts>& operands) {
    for (const OperandFacts& operand : operands) {
      lines.push_back(fmt::format("  {:<6} {} = {}  {}", side, operand.role, operand.tensor,
                                  describe(operand.dtype, operand.shape, operand.range)));
    }
  };
  list("input", fault.inputs);
  list("output", fault.outputs);
  const auto mention = [&](std::string_view label, const auto& numbers) {
    if (!numbers.empty()) lines.push_back(fmt::format("  {}: {}", label, short_list(numbers)));
  };
  mention("examples", fault.examples);
  mention("examples whose rows are not finite", fault.affected_examples);
  mention("other ranks that had one of their own", fault.also_on_ranks);
  mention("ranks that only received it", fault.received_by_ranks);
  return lines;
}

std::string describe(std::string_view dtype, const Shape& shape, const NumberRange& range) {
  std::vector<std::string> parts;
  if (range.finite > 0) parts.push_back(fmt::format("{:.4g} to {:.4g}", range.min, range.max));
  if (range.infinities > 0) parts.push_back(fmt::format("{} infinite", range.infinities));
  if (range.nans > 0) parts.push_back(fmt::format("{} NaN", range.nans));
  return fmt::format("{} {}{}{}", dtype, to_string(shape), parts.empty() ? "" : "  ",
                     fmt::join(parts, ", "));
}

std::string describe(const std::vector<LeftOut>& left_out) {
  if (left_out.empty() || left_out.front().first.empty()) return "";
  double count = 0;
  double bytes = 0;
  for (const LeftOut& device : left_out) {
    count += static_cast<double>(device.count);
    bytes += static_cast<double>(device.bytes);
  }
  return fmt::format("debug.max_dump_mb left no room for {:.0f} more ({:.1f} MiB), such as {}",
                     count, bytes / (1 << 20), left_out.front().first.front());
}

template <class T>
std::string to_json_text(const T& value) {
  return Json(value).dump(-1, ' ', false, Json::error_handler_t::replace);
}

template <class T>
T parse_json_text(std::string_view text) {
  try {
    const Json json = parse_json_object(text, "its text");
    check_whole_numbers(json);
    return json.get<T>();
  } catch (const Json::exception& error) {
    throw DamageError(error.what());
  } catch (const InputError& error) {
    throw DamageError(error.what());
  }
}

template std::string to_json_text(const Fault&);
template std::string to_json_text(const LeftOut&);
template std::string to_json_text(const DumpNotes&);
template Fault parse_json_text(std::string_view);
template LeftOut parse_json_text(std::string_view);
template DumpNotes parse_json_text(std::string_view);

std::optional<DumpNotes> read_notes(FileSystem& fs, const Path& root) {
  const Path file = root / kNotesFileName;
  if (!exists(fs, file)) return std::nullopt;
  try {
    return parse_json_text<DumpNotes>(read_limited(fs, file, kMaxNotesMib));
  } catch (const DamageError& error) {
    throw DamageError(fmt::format("{} is damaged: {}", file.string(), error.what()));
  }
}

std::string encode_core_metadata(std::int64_t step, std::int64_t time) {
  const Json metadata{{"global_step", step},           {"session_run_index", step},
                      {"executor_step_index", step},   {"input_names", Json::array()},
                      {"output_names", Json::array()}, {"target_nodes", Json::array()}};
  return encode_message(metadata.dump(), time);
}

std::int64_t read_core_metadata(FileSystem& fs, const Path& file) {
  const std::string text = read_message(fs, file);
  try {
    const Json step = parse_json_object(text, "its text").value("global_step", Json());
    if (!step.is_number_integer()) throw InputError("it names no global_step");
    return step.get<std::int64_t>();
  } catch (const InputError& error) {
    throw DamageError(fmt::format("{} is damaged: {}", file.string(), error.what()));
  }
}

}  // namespace troupe::diagnostics
