// troupe dumps show|first-bad|cat
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <memory>

#include "diagnostics/dump_dir.h"
#include "diagnostics/dump_notes.h"
#include "launcher/commands.h"
#include "launcher/report.h"

namespace troupe::launcher {
namespace {

using diagnostics::Datum;
using diagnostics::DumpDir;

constexpr const char* kDirHelp =
    "A dump root, troupe's or TensorFlow's, or a run for its last dump";

struct Arguments {
  std::string dir;
  bool no_validate = false;
  bool nodes = false;
  std::string key;
  std::optional<std::string> device;
  std::int64_t index = -1;
  TensorForm form;
};

FileSystem& disk() { return local_file_system(); }

/// `dir` itself, or the dump of the highest step if it is a run or a run's folder of dumps.
Path find_root(const Path& dir) {
  if (!is_directory(disk(), dir)) return dir;
  const auto is_of_dump = [](const std::string& name) {
    return name.starts_with("_tfdbg_") || name == diagnostics::kNotesFileName;
  };
  const std::vector<std::string> names = disk().list(dir);
  if (names.empty() || std::ranges::any_of(names, is_of_dump)) return dir;

  const Path folder = is_directory(disk(), dir / "dumps") ? dir / "dumps" : dir;
  std::int64_t last = -1;
  for (const std::string& name : disk().list(folder)) {
    const std::string_view digits = std::string_view(name).substr(name.find('_') + 1);
    std::int64_t step = -1;
    std::from_chars(digits.begin(), digits.end(), step);
    if (name == fmt::format("step_{}", step)) last = std::max(last, step);
  }
  if (last < 0) throw InputError(dir.string() + " holds no dump");
  return folder / fmt::format("step_{}", last);
}

struct OpenDump {
  explicit OpenDump(const Arguments& arguments)
      : root(find_root(arguments.dir)),
        dir(disk(), root, {.validate = !arguments.no_validate}),
        notes(diagnostics::read_notes(disk(), root)) {}

  Path root;
  DumpDir dir;
  std::optional<diagnostics::DumpNotes> notes;
};

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

std::string describe(const std::optional<HostTensor>& tensor,
                     const diagnostics::NumberRange& range) {
  return tensor ? diagnostics::describe(name_of(tensor->dtype), tensor->shape, range) : "no values";
}

void add_tensor(const DumpDir& dir, const Datum& datum, Report& report) {
  Json item{{"device", datum.device},
            {"watch_key", datum.watch_key()},
            {"time", datum.time},
            {"bytes", or_null(datum.size_bytes)}};
  std::string summary;
  try {
    const std::optional<HostTensor> tensor = dir.tensor(datum);
    const auto range = tensor ? diagnostics::range_of(tensor->view()) : diagnostics::NumberRange{};
    summary = describe(tensor, range);
    if (tensor) item.update({{"dtype", name_of(tensor->dtype)}, {"shape", tensor->shape}});
    item.update({{"nans", range.nans}, {"infinities", range.infinities}});
    if (range.finite > 0) item.update({{"min", range.min}, {"max", range.max}});
    if (range.has_inf_or_nan()) report.json["inf_or_nan"].push_back(datum.watch_key());
  } catch (const DamageError& error) {
    item["error"] = report.error = error.what();
    report.code = ExitCode::kFailure;
    summary = "damaged";
  }
  report.json["tensors"].push_back(std::move(item));
  report.lines.push_back(
      fmt::format("  +{:<6} {}  {}", datum.time - *dir.t0(), datum.watch_key(), summary));
}

void add_nodes(const DumpDir& dir, const std::string& device, Report& report) {
  auto& nodes = (report.json["nodes"][device] = Json::object()).get_ref<Json::object_t&>();
  for (const std::string& name : dir.nodes(device)) {
    const diagnostics::DumpNode& node = dir.node(name, device);
    // `nodes[name]` would read all the other names first.
    nodes.emplace_back(name, Json{{"op", node.op},
                                  {"inputs", node.inputs},
                                  {"control_inputs", node.control_inputs},
                                  {"recipients", node.recipients}});
    report.lines.push_back(
        fmt::format("  {} = {}({})", name, node.op, fmt::join(node.inputs, ", ")));
  }
}

Report show(const Arguments& arguments) {
  const OpenDump dump(arguments);
  const DumpDir& dir = dump.dir;
  Report report{{{"root", dump.root.string()},
                 {"step", or_null(dir.step())},
                 {"devices", dir.devices()},
                 {"t0", or_null(dir.t0())},
                 {"size", dir.size()},
                 {"inf_or_nan", Json::array()},
                 {"tensors", Json::array()},
                 {"left_out", Json::array()}}};
  for (const std::string& device : dir.devices()) {
    report.lines.push_back(device);
    if (arguments.nodes && dir.has_graph(device)) add_nodes(dir, device, report);
    for (const Datum& datum : dir.data()) {
      if (datum.device == device) add_tensor(dir, datum, report);
    }
  }
  report.lines.push_back(fmt::format("{}  tensors: {}  devices: {}  not finite: {}",
                                     dump.root.string(), dir.size(), dir.devices().size(),
                                     report.json["inf_or_nan"].size()));
  if (dump.notes && !dump.notes->left_out.empty()) {
    report.json["left_out"] = Json::parse(diagnostics::to_json_text(*dump.notes))["left_out"];
    report.lines.push_back(diagnostics::describe(dump.notes->left_out));
  }
  return report;
}

Report first_bad(const Arguments& arguments) {
  const OpenDump dump(arguments);
  if (dump.notes && dump.notes->fault) {
    const diagnostics::Fault& fault = *dump.notes->fault;
    Report report{Json::parse(diagnostics::to_json_text(fault)), diagnostics::details(fault)};
    report.lines.insert(report.lines.begin(),
                        fmt::format("step {}: {}", fault.step, diagnostics::headline(fault)));
    return report;
  }

  const DumpDir& dir = dump.dir;
  Report report{
      {{"device", nullptr}, {"node", nullptr}, {"op", nullptr}, {"step", or_null(dir.step())}}};
  const std::vector<Datum> found = dir.find(diagnostics::has_inf_or_nan, 1);
  if (found.empty()) {
    report.lines.push_back(
        fmt::format("all {} tensors in {} are finite", dir.size(), dump.root.string()));
    return report;
  }
  const Datum& bad = found.front();
  report.json.update({{"device", bad.device}, {"node", bad.node}, {"watch_key", bad.watch_key()}});
  const std::optional<HostTensor> tensor = dir.tensor(bad);
  report.lines = {fmt::format("{} on {} is the first dumped tensor that is not finite",
                              bad.watch_key(), bad.device),
                  "  " + describe(tensor, diagnostics::range_of(tensor->view()))};
  if (dir.has_graph(bad.device)) {
    const diagnostics::DumpNode& node = dir.node(bad.node, bad.device);
    report.json["op"] = node.op;
    report.lines.push_back(fmt::format("  from {}({})", node.op, fmt::join(node.inputs, ", ")));
  }
  return report;
}

ExitCode cat(const Arguments& arguments) {
  const OpenDump dump(arguments);
  std::optional<std::string> device = arguments.device;
  for (const std::string& name : dump.dir.devices()) {
    const bool is_of_rank =
        name.starts_with("/job:worker/replica:0/task:" + device.value_or("") + "/");
    if (is_of_rank) device = name;
  }
  const std::vector<Datum> data = dump.dir.watched(arguments.key, device);
  if (arguments.index < 0 ? data.size() > 1 : arguments.index >= std::ssize(data)) {
    throw InputError(fmt::format("{} was dumped {} times; give an --index from 0 to {}",
                                 arguments.key, data.size(), data.size() - 1));
  }
  const Datum& datum = data[std::max<std::int64_t>(arguments.index, 0)];
  const std::optional<HostTensor> tensor = dump.dir.tensor(datum);
  if (!tensor)
    throw InputError(datum.watch_key() + " was not initialized, or has no values to print");
  print_tensor(*tensor, arguments.form);
  return ExitCode::kSuccess;
}

}  // namespace

void add_dumps_command(Command& program) {
  Command dumps = program.subcommand("dumps", "Read debug dumps, troupe's and TensorFlow's.");
  const auto arguments = std::make_shared<Arguments>();
  const auto add = [&](const std::string& name, const std::string& summary) {
    return dumps.subcommand(name, summary)
        .required("DIR", &arguments->dir, kDirHelp)
        .flag("--no-validate", &arguments->no_validate,
              "Do not check the tensors against the graphs");
  };

  Command list = add("show", "List each device's tensors, with their ranges.");
  list.flag("--nodes", &arguments->nodes, "List the partition graphs' nodes too");
  reports(list, [arguments] { return show(*arguments); });
  Command first = add("first-bad", "Name the first op whose output is not finite.");
  reports(first, [arguments] { return first_bad(*arguments); });
  Command print = add("cat", "Print a tensor.");
  print.required("WATCH_KEY", &arguments->key, "NODE:SLOT:OP, NODE:SLOT, or NODE for its slot 0")
      .optional("--device", &arguments->device, "A device's name, or a rank's number")
      .optional("--index", &arguments->index,
                "Which of several dumps, such as one per micro-batch");
  add_tensor_flags(print, arguments->form);
  print.action([arguments] { return cat(*arguments); });
}

}  // namespace troupe::launcher
