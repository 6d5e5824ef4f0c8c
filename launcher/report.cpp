#include "launcher/report.h"

#include <fmt/format.h>

#include <cerrno>
#include <cmath>
#include <cstdio>
#include <memory>
#include <utility>

#include "core/printable.h"
#include "diagnostics/log.h"
#include "diagnostics/score_text.h"

namespace troupe::launcher {
namespace {

std::string element_text(const HostTensor& tensor, std::int64_t index, bool as_json) {
  if (size_of(tensor.dtype) == 0) {
    const std::string quoted = Json(tensor.strings[static_cast<std::size_t>(index)])
                                   .dump(-1, ' ', as_json, Json::error_handler_t::replace);
    return printable(quoted);
  }
  const auto number = [&](std::int64_t at) {
    const std::string text = tensor.view().number_text(at);
    return as_json && !std::isfinite(tensor.view().number(at)) ? '"' + text + '"' : text;
  };
  if (!is_complex(tensor.dtype)) return number(index);
  return fmt::format("[{},{}]", number(2 * index), number(2 * index + 1));
}

void print_bytes(std::string_view bytes) {
  if (bytes.empty() || std::fwrite(bytes.data(), 1, bytes.size(), stdout) == bytes.size()) return;
  throw IoError("cannot print", {errno, std::generic_category()});
}

}  // namespace

void reports(Command& command, std::function<Report()> make) {
  const auto as_json = std::make_shared<bool>(false);
  command.flag("--json", as_json.get(), "Print one JSON object");
  command.action([as_json, make = std::move(make)] { return print_report(make(), *as_json); });
}

ExitCode print_report(const Report& report, bool as_json) {
  if (as_json) {
    print_json(report.json);
  } else {
    for (const std::string& line : report.lines) fmt::print("{}\n", printable_line(line));
  }
  flush_output();
  if (!report.error.empty()) diagnostics::log().error(report.error);
  return report.code;
}

void print_json(const Json& json) {
  fmt::print("{}\n", json.dump(-1, ' ', true, Json::error_handler_t::replace));
}

void flush_output() {
  if (std::fflush(stdout) != 0) throw IoError("cannot print", {errno, std::generic_category()});
}

Json json_number(double value) {
  if (std::isfinite(value)) return value;
  return std::isnan(value) ? "nan" : fmt::format("{}", value);
}

Json json_score(const std::optional<Score>& score, const std::string& prefix) {
  Json json = Json::object();
  json[prefix + "loss"] = Json();
  if (!score) return json;
  for (const auto& [name, value] : diagnostics::named_metrics(*score, prefix)) {
    json[name] = json_number(value);
  }
  return json;
}

std::string size_text(std::int64_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (size >= 1e9) return fmt::format("{:.2f} GB", size / 1e9);
  return size >= 1e6 ? fmt::format("{:.1f} MB", size / 1e6) : fmt::format("{:.1f} kB", size / 1e3);
}

void add_tensor_flags(Command& command, TensorForm& form) {
  command.flag("--raw", &form.raw, "Print the little-endian bytes")
      .flag("--json", &form.json, "Print one JSON object");
}

// Values are printed in pieces, since a tensor's text is many times its size.
void print_tensor(const HostTensor& tensor, const TensorForm& form) {
  if (form.raw && form.json) throw InputError("give --raw or --json, not both");
  if (form.raw) {
    print_bytes({reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size()});
    for (const std::string& element : tensor.strings) print_bytes(element);
    return flush_output();
  }
  constexpr std::size_t kPieceBytes = 64 << 10;
  std::string text;
  if (form.json) {
    text = fmt::format(R"({{"dtype":"{}","shape":[{}],"values":[)", name_of(tensor.dtype),
                       fmt::join(tensor.shape, ","));
  }
  const std::int64_t row = tensor.shape.empty() ? 1 : tensor.shape.back();
  for (std::int64_t index = 0, count = element_count(tensor.shape); index < count; ++index) {
    if (form.json && index > 0) text += ',';
    text += element_text(tensor, index, form.json);
    if (!form.json) text += (index + 1) % row == 0 ? '\n' : ' ';
    if (text.size() >= kPieceBytes) print_bytes(std::exchange(text, {}));
  }
  print_bytes(form.json ? text + "]}\n" : text);
  flush_output();
}

}  // namespace troupe::launcher
