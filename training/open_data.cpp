#include "training/open_data.h"

#include "compute/parallel/cores.h"
#include "data/problems/records.h"
#include "diagnostics/log.h"
#include "training/together.h"

namespace troupe::training {
namespace {

/// A batch job may inherit a TMPDIR that its host lacks.
Path temporary_root() {
  std::error_code error;
  const Path root = std::filesystem::temp_directory_path(error);
  return error ? "/tmp" : root;
}

/// A name for a folder of this process's own, which is removed if anything has made it. Files that
/// are mapped outlive it.
struct TemporaryFolder {
  explicit TemporaryFolder(FileSystem& files) : fs(files) {}
  ~TemporaryFolder() {
    try {
      remove_tree(fs, path);
    } catch (const Error& error) {
      diagnostics::log().warning(error.what());
    }
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  FileSystem& fs;
  Path path = temporary_root() / ("troupe-" + unique_suffix());
};

/// Names the problem's records as files: those in `options.dir`, or else new ones in `scratch`.
void name_records(FileSystem& fs, data::DatasetOptions& options, const Path& scratch) {
  if (options.problem.empty() || !options.train.empty() || !options.eval.empty()) return;
  const bool has_fraction = options.eval_fraction > 0;
  const data::ProblemRecords records(fs, options.problem, options.dir, scratch);
  for (const Path& file : records.find_or_draw(
           has_fraction ? data::RecordSplit::kTrain : data::record_split(options.eval_split))) {
    (has_fraction ? options.train : options.eval).push_back(file);
  }
}

}  // namespace

data::Crew crew_of(compute::Communicator& communicator, std::int64_t threads) {
  const int available = compute::available_threads(communicator);
  data::Crew crew{
      .rank = communicator.place().rank,
      .ranks = communicator.place().size,
      .threads = threads > 0 ? static_cast<int>(threads) : available,
      .all_gather = [&](std::string_view bytes) { return communicator.all_gather(bytes); }};
  if (crew.rank == 0) crew.log = [](const std::string& line) { diagnostics::log().info(line); };
  return crew;
}

std::unique_ptr<data::BatchSource> open_held_out(FileSystem& fs,
                                                 compute::Communicator& communicator,
                                                 const Settings& settings, const Path& folder,
                                                 const Path& tokenizer,
                                                 const data::Fingerprint& expected) {
  data::DatasetOptions options = dataset_options(settings);
  if (!tokenizer.empty()) options.tokenizer = tokenizer;
  options.pretrained = options.tokenizer.empty();
  // The run may have moved since it wrote its settings.
  if (settings.data.dir.empty()) options.dir = folder / ".." / kDataFolder;
  options.outputs.clear();
  if (!expected.eval.empty()) options.outputs = {folder / "..", options.dir};
  options.crew = crew_of(communicator, settings.run.threads);
  options.crew.log = {};
  const auto look = [&] {
    return !expected.eval.empty() && is_directory(fs, options.dir) ? "kept" : "";
  };
  const bool is_kept = !from_first_rank(communicator, look).empty();

  std::unique_ptr<data::BatchSource> source;
  std::vector<std::string> notes;
  together(communicator, [&] {
    const TemporaryFolder scratch(fs);
    if (!is_kept) {
      name_records(fs, options, scratch.path);
      options.dir = scratch.path;
      options.crew = {.threads = options.crew.threads};
    }
    source = data::open_held_out(fs, options, expected, &notes);
    if (!source) throw InputError("the model has no held-out data; give some with data.eval=FILE");
  });
  if (communicator.place().rank != 0) notes.clear();
  for (const std::string& note : notes) diagnostics::log().warning(note);
  return source;
}

}  // namespace troupe::training
