// troupe export MODEL OUT
#include "training/hub/export.h"

#include <fmt/format.h>

#include <memory>

#include "core/error.h"
#include "launcher/commands.h"
#include "launcher/report.h"

namespace troupe::launcher {
namespace {

struct ExportArguments {
  std::string model;
  std::string out;
  std::string dtype = "fp32";
  double shard_gb = 5;
  std::string tokenizer;
};

DType parse_dtype(const std::string& name) {
  if (name == "fp32" || name == "float32") return DType::kFloat32;
  if (name == "bf16" || name == "bfloat16") return DType::kBfloat16;
  if (name == "fp16" || name == "float16") return DType::kFloat16;
  throw InputError(fmt::format("--dtype is {:?}; it must be fp32, bf16 or fp16", name));
}

Report write_folder(const ExportArguments& arguments) {
  if (!(arguments.shard_gb > 0) || arguments.shard_gb > 1e6) {
    throw InputError("--shard-gb must be above 0, and at most 1e6");
  }
  const DType dtype = parse_dtype(arguments.dtype);
  const training::hub::Exported done = training::hub::export_model(
      local_file_system(), arguments.model, arguments.out,
      {dtype, static_cast<std::int64_t>(arguments.shard_gb * 1e9), arguments.tokenizer});
  Report report{.json = {{"source", done.source.string()},
                         {"bytes", done.bytes},
                         {"files", done.weight_files},
                         {"tokenizer", done.has_tokenizer}}};
  report.lines.push_back(fmt::format("exported {} to {}: {} of {} in {} {}", done.source.string(),
                                     arguments.out, size_text(done.bytes), name_of(dtype),
                                     done.weight_files, done.weight_files == 1 ? "file" : "files"));
  if (!done.has_tokenizer) {
    report.lines.emplace_back(
        "it has no tokenizer, as the model carries none; --tokenizer adds one");
  }
  return report;
}

}  // namespace

void add_export_command(Command& program) {
  const auto arguments = std::make_shared<ExportArguments>();
  Command command = program.subcommand("export", "Write a model as a Hugging Face folder.");
  command
      .required("MODEL", &arguments->model,
                "A run, RUN@best, RUN@N, a checkpoint or a Hugging Face folder")
      .required("OUT", &arguments->out, "A new or empty folder")
      .optional("--dtype", &arguments->dtype, "fp32 (the default), bf16 or fp16")
      .optional("--shard-gb", &arguments->shard_gb, "The most GB of weights in a file (5)")
      .optional("--tokenizer", &arguments->tokenizer, "For a model that carries none");
  reports(command, [arguments] { return write_folder(*arguments); });
}

}  // namespace troupe::launcher
