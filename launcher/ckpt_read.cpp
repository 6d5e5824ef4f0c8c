// The `troupe ckpt` commands that change nothing.
#include <fmt/format.h>

#include <cmath>
#include <map>
#include <memory>
#include <ranges>
#include <set>
#include <thread>

#include "checkpoint/bundle/reader.h"
#include "checkpoint/catalog.h"
#include "checkpoint/compare.h"
#include "checkpoint/metadata.h"
#include "checkpoint/names.h"
#include "checkpoint/pins.h"
#include "checkpoint/state_graph.h"
#include "diagnostics/score_text.h"
#include "launcher/ckpt.h"

namespace troupe::launcher {
namespace {

namespace ck = checkpoint;

struct Arguments {
  std::string first;
  std::string second;
  std::optional<std::string> slice;
  TensorForm form;
};

FileSystem& disk() { return local_file_system(); }

ck::BundleReader open(const std::string& name) { return {disk(), ck::locate(disk(), name).prefix}; }

/// For a key that is new. `object[key]` would read all the others first.
void append(Json& object, const std::string& key, Json value) {
  object.get_ref<Json::object_t&>().emplace_back(key, std::move(value));
}

std::string form_of(const ck::Entry& entry) {
  return fmt::format("{} {}", name_of(entry.dtype), to_string(entry.shape));
}

/// The size of a bundle's files.
std::int64_t bytes_of(const Path& prefix) {
  std::int64_t bytes = 0;
  for (const Path name : disk().list(parent_of(prefix))) {
    if (name.stem() != prefix.filename() || !ck::is_bundle_file(name)) continue;
    bytes += disk().status(parent_of(prefix) / name).value_or(FileStatus{}).size;
  }
  return bytes;
}

void add_manifest_facts(const Path& folder, Json& item, std::vector<std::string>& notes) {
  try {
    const ck::Metadata metadata = ck::read_manifest(disk(), folder).metadata;
    item["step"] = metadata.step;
    item.update(json_score(metadata.score, diagnostics::kEvalPrefix));
    item["data_state"] = exists(disk(), folder / ck::kDataStateFile);
    item["skip_batches"] = ck::batches_to_skip(disk(), folder);
    if (metadata.score) notes.push_back(diagnostics::describe(*metadata.score));
    if (item["data_state"] == false) notes.emplace_back("no train_ds");
    if (item["skip_batches"] != 0) {
      notes.push_back("resuming skips " + item["skip_batches"].dump() + " batches");
    }
  } catch (const Error& error) {
    item["error"] = error.what();
    notes.emplace_back(error.what());
  }
}

void add_listing(const ck::Location& location, bool is_best, Report& report) {
  const std::string path = location.has_metadata ? location.folder : location.prefix;
  const bool pinned = ck::is_pinned(disk(), location.folder);
  Json item{
      {"path", path}, {"bytes", bytes_of(location.prefix)}, {"pinned", pinned}, {"best", is_best}};
  std::vector<std::string> notes{size_text(item["bytes"])};
  if (location.has_metadata) add_manifest_facts(location.folder, item, notes);
  if (is_best) notes.emplace_back("best");
  if (pinned) {
    std::string text;
    ck::try_to([&] { text = read_file(disk(), ck::pin_file(location.folder)); });
    item["pin_text"] = text;
    text = text.substr(0, text.find_first_of("\r\n"));
    notes.push_back(text.empty() || text == "1" ? "pinned" : "pinned: " + text);
  }
  report.json["checkpoints"].push_back(item);
  report.lines.push_back(fmt::format("{}  {}", path, fmt::join(notes, "  ")));
}

Report list(const std::string& name) {
  Report report{{{"checkpoints", Json::array()}, {"set_aside", Json::array()}}};
  const Path run = name;
  const std::vector<std::int64_t> best = ck::best_first(ck::list_saved(disk(), run));
  const Path best_folder = best.empty() ? Path() : ck::checkpoint_folder(run, best.front());
  const std::vector<ck::Location> found = is_directory(disk(), run)
                                              ? ck::list_folder(disk(), run)
                                              : std::vector{ck::locate(disk(), name)};
  for (const ck::Location& location : found) {
    try {
      add_listing(location, location.folder == best_folder, report);
    } catch (const IoError&) {
      if (exists(disk(), location.folder)) throw;  // Otherwise a running job has just removed it.
    }
  }
  if (report.lines.empty()) report.lines.push_back(name + " holds no checkpoint");
  if (const Path aside = run / ck::kSetAsideFolder; is_directory(disk(), aside)) {
    for (const std::string& entry : disk().list(aside)) {
      report.json["set_aside"].push_back((aside / entry).string());
      report.lines.push_back((aside / entry).string());
    }
  }
  return report;
}

Report show(const std::string& name) {
  const ck::Location location = ck::locate(disk(), name);
  const ck::BundleReader bundle(disk(), location.prefix);
  Report report{{{"prefix", location.prefix.string()}, {"shards", bundle.shard_count()}}};
  std::vector<std::string> notes{
      fmt::format("{} tensors in {} data files", bundle.names().size(), bundle.shard_count()),
      size_text(bytes_of(location.prefix))};
  if (location.has_metadata) add_manifest_facts(location.folder, report.json, notes);
  report.lines.push_back(fmt::format("{}: {}", location.prefix.string(), fmt::join(notes, ", ")));
  Json& tensors = report.json["tensors"] = Json::object();
  for (const std::string& key : bundle.names()) {
    const ck::Entry& entry = bundle.entry(key);
    append(
        tensors, key,
        {{"dtype", name_of(entry.dtype)}, {"shape", entry.shape}, {"slices", entry.slices.size()}});
    report.lines.push_back(fmt::format("{:<24}  {}", form_of(entry), key));
  }
  return report;
}

/// The key that `name` stands for: itself, or that of the variable at that path.
std::string key_for(const ck::BundleReader& bundle, const std::string& name) {
  for (const std::string& key :
       {name, name + "/.ATTRIBUTES/" + ck::kVariableAttribute, ck::tensor_key(name)}) {
    if (bundle.contains(key)) return key;
  }
  return name;
}

ExitCode cat(const Arguments& arguments) {
  const ck::BundleReader bundle = open(arguments.first);
  const std::string key = key_for(bundle, arguments.second);
  const HostTensor tensor =
      arguments.slice ? bundle.read(key, ck::parse_slice(*arguments.slice)) : bundle.read(key);
  print_tensor(tensor, arguments.form);
  return ExitCode::kSuccess;
}

Report verify(const std::string& name) {
  const ck::Location location = ck::locate(disk(), name);
  const std::string path = location.has_metadata ? location.folder : location.prefix;
  const auto cores = static_cast<int>(std::thread::hardware_concurrency());
  try {
    const std::int64_t bytes = location.has_metadata
                                   ? ck::verify_checkpoint(disk(), location.folder, cores)
                                   : ck::BundleReader(disk(), location.prefix).verify(cores);
    return {{{"path", path}, {"ok", true}, {"bytes", bytes}},
            {fmt::format("{} is whole: {} verified", path, size_text(bytes))}};
  } catch (const DamageError& error) {
    return {{{"path", path}, {"ok", false}, {"error", error.what()}},
            {},
            ExitCode::kFailure,
            error.what()};
  }
}

/// What a node owns and keeps, for its line of the tree.
std::string holdings(const ck::BundleReader& bundle, const ck::Node& node) {
  std::string text;
  for (const ck::Attribute& owned : node.attributes) {
    text += "  " + (bundle.contains(owned.key) ? form_of(bundle.entry(owned.key)) : owned.name);
  }
  if (!node.slots.empty()) text += fmt::format("  {} slot variables", node.slots.size());
  return text;
}

Report tree(const std::string& name) {
  const ck::BundleReader bundle = open(name);
  const ck::ObjectGraph graph = ck::read_graph(bundle);
  Report report;
  std::map<int, std::string> path_of;
  for (const ck::NodePath& item : graph.paths()) {
    path_of[item.node] = item.path;
    const ck::Node& node = graph.node(item.node);
    Json entry{{"id", item.node}, {"path", item.path}, {"children", Json::object()}};
    std::set<std::string_view> names;
    for (const ck::Edge& edge : node.children) {
      if (names.insert(edge.name).second) append(entry["children"], edge.name, edge.node);
    }
    for (const ck::Attribute& owned : node.attributes) entry["tensors"][owned.name] = owned.key;
    for (const ck::SlotEdge& slot : node.slots) {
      entry["slots"].push_back(
          {{"variable", slot.variable}, {"name", slot.name}, {"id", slot.node}});
    }
    report.json["nodes"].push_back(std::move(entry));
  }

  // Depth first. A node is drawn under the edge that gives it its path; other edges point to it.
  struct Visit {
    ck::Edge edge;
    std::string path;
    std::size_t depth = 0;
  };
  std::set<int> drawn;
  for (std::vector<Visit> stack{{{"root", 0}, "root"}}; !stack.empty();) {
    const Visit visit = stack.back();
    stack.pop_back();
    const std::string label = std::string(2 * visit.depth, ' ') + visit.edge.name;
    const ck::Node& node = graph.node(visit.edge.node);
    if (visit.path != path_of[visit.edge.node] || !drawn.insert(visit.edge.node).second) {
      report.lines.push_back(label + " -> " + path_of[visit.edge.node]);
      continue;
    }
    report.lines.push_back(label + holdings(bundle, node));
    for (const ck::Edge& edge : std::views::reverse(node.children)) {
      stack.push_back({edge, visit.path + "." + edge.name, visit.depth + 1});
    }
  }
  return report;
}

void add_change(const ck::TensorChange& change, bool holds_numbers, Report& report) {
  Json details{{"form", change.form}};
  std::string summary = change.form;
  if (change.form.empty()) {
    details = {{"elements", change.elements}, {"changed_elements", change.changed_elements}};
    summary = fmt::format("{} of {} elements", change.changed_elements, change.elements);
  }
  if (change.form.empty() && holds_numbers) {
    details["max_abs"] = json_number(change.largest);
    details["relative"] = json_number(change.relative);
    summary += fmt::format(", by up to {:.3g}; relative {:.3g}", change.largest, change.relative);
  }
  report.json["changed"].push_back(change.name);
  append(report.json["changes"], change.name, std::move(details));
  report.lines.push_back(fmt::format("changed: {}: {}", change.name, summary));
}

Report diff(const std::string& first_name, const std::string& second_name) {
  const ck::BundleReader first = open(first_name);
  const ck::Comparison result = ck::compare(first, open(second_name));
  Report report{{{"matched", result.matched},
                 {"only_in_first", result.only_in_first},
                 {"only_in_second", result.only_in_second},
                 {"changed", Json::array()},
                 {"changes", Json::object()},
                 {"unchanged", result.unchanged},
                 {"tensors_only_in_first", result.tensors_only_in_first},
                 {"tensors_only_in_second", result.tensors_only_in_second},
                 {"warnings", result.warnings}}};
  const auto add_lines = [&](const std::string& label, const std::vector<std::string>& items) {
    for (const std::string& item : items) report.lines.push_back(label + item);
  };
  add_lines("warning: ", result.warnings);
  add_lines("only in the first: ", result.only_in_first);
  add_lines("only in the second: ", result.only_in_second);
  for (const ck::TensorChange& change : result.changed) {
    add_change(change, size_of(first.entry(change.name).dtype) != 0, report);
  }
  report.lines.push_back(
      fmt::format("tensors: {} changed, {} the same, {} only in the first, {} only in the second",
                  result.changed.size(), result.unchanged, result.tensors_only_in_first.size(),
                  result.tensors_only_in_second.size()));
  return report;
}

}  // namespace

Report list_checkpoints(const std::string& run) { return list(run); }

void add_ckpt_readers(Command& ckpt) {
  const auto given = std::make_shared<Arguments>();
  reports(ckpt.subcommand("ls", "List a run's checkpoints, oldest first.")
              .required("RUN", &given->first, "A run, or a folder of TensorFlow's checkpoints"),
          [given] { return list(given->first); });
  reports(ckpt.subcommand("show", "List a checkpoint's tensors with their types and shapes.")
              .required("CKPT", &given->first, kCheckpointHelp),
          [given] { return show(given->first); });
  Command print = ckpt.subcommand("cat", "Print one tensor's values, a row to a line.");
  print.required("CKPT", &given->first, kCheckpointHelp)
      .required("NAME", &given->second, "A name from `show`, or a variable's path in the model")
      .optional("--slice", &given->slice, "START,LENGTH or - for each axis, as in --slice=0,2:-")
      .action([given] { return cat(*given); });
  add_tensor_flags(print, given->form);
  reports(ckpt.subcommand("verify", "Read all of a checkpoint; exit 1 if any of it is damaged.")
              .required("CKPT", &given->first, kCheckpointHelp),
          [given] { return verify(given->first); });
  reports(ckpt.subcommand("tree", "Draw a checkpoint's object graph.")
              .required("CKPT", &given->first, kCheckpointHelp),
          [given] { return tree(given->first); });
  reports(
      ckpt.subcommand("diff", "Say which objects differ, which tensors changed and by how much.")
          .required("FIRST", &given->first, kCheckpointHelp)
          .required("SECOND", &given->second, "Another checkpoint"),
      [given] { return diff(given->first, given->second); });
}

}  // namespace troupe::launcher
