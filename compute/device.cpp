#include "compute/device.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>

#include "compute/cpu/cpu_backend.h"
#include "compute/device_gpu.h"
#include "compute/parallel/cores.h"
#include "compute/parallel/together.h"
#include "core/error.h"
#include "core/host_name.h"

namespace troupe::compute {
namespace {

namespace fs = std::filesystem;

constexpr const char* kModuleVariable = "TROUPE_CUDA_MODULE";

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets it.
  return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

/// False too where `folder` cannot be read.
template <class Predicate>
bool has_entry(const fs::path& folder, Predicate predicate) {
  std::error_code ignored;
  return std::ranges::any_of(fs::directory_iterator(folder, ignored), predicate);
}

/// The usual ways to say "no GPU for this process". Slurm writes the last.
bool gpus_are_hidden() {
  const std::optional<std::string> visible = environment("CUDA_VISIBLE_DEVICES");
  return visible == "" || visible == "-1" || visible == "NoDevFiles";
}

bool has_gpu_device_file() {
  const auto is_gpu = [](const fs::path& path) {
    const std::string name = path.filename();
    return name.starts_with("nvidia") && std::isdigit(static_cast<unsigned char>(name[6])) != 0;
  };
  std::error_code ignored;
  // Under WSL the GPU has no file of its own, but the driver is there only with one.
  return has_entry("/dev", is_gpu) || fs::exists("/usr/lib/wsl/lib/libcuda.so.1", ignored);
}

bool has_nvidia_card() {
  const auto first_word = [](const fs::path& file) {
    std::string word;
    std::ifstream(file) >> word;
    return word;
  };
  return has_entry("/sys/bus/pci/devices", [&](const fs::path& device) {
    const bool is_nvidia = first_word(device / "vendor") == "0x10de";
    return is_nvidia && first_word(device / "class").starts_with("0x03");
  });
}

bool any_rank(Communicator& communicator, bool mine) {
  double count = mine ? 1 : 0;
  communicator.sum({&count, 1});
  return count > 0;
}

/// Looks at files only: starting the driver to ask would cost every CPU run time and memory.
bool job_has_gpu(Communicator& communicator, const Notify& notify) {
  const bool hidden = gpus_are_hidden();
  if (any_rank(communicator, !hidden && (environment(kModuleVariable) || has_gpu_device_file()))) {
    return true;
  }
  if (communicator.place().rank == 0 && has_nvidia_card()) {
    notify(fmt::format("running on the CPU although {} has an NVIDIA GPU: {}", host_name(),
                       hidden ? "CUDA_VISIBLE_DEVICES hides it"
                              : "there is no /dev/nvidia0, so its driver is not loaded or this "
                                "container was not given the GPU"));
  }
  return false;
}

fs::path module_path() {
  if (const std::optional<std::string> named = environment(kModuleVariable)) return *named;
  fs::path path = fs::canonical("/proc/self/exe").replace_filename("libtroupe_cuda.so");
  if (!fs::exists(path)) {
    throw InputError(fmt::format(
        "this troupe was built without CUDA: there is no {}. Install troupe-cuda or the CUDA "
        "tarball, or build it where nvcc is installed",
        path.string()));
  }
  return path;
}

/// The module stays loaded, as the CUDA libraries have threads that outlive any back end.
const CudaModule& load_module() {
  const fs::path path = module_path();
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, "troupe_cuda_module") : nullptr;
  if (entry == nullptr) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps this text per thread.
    throw InputError(fmt::format("cannot load the CUDA module: {}", dlerror()));
  }
  const CudaModule& module = *reinterpret_cast<decltype(&troupe_cuda_module)>(entry)();
  if (module.version != CudaModule::kVersion) {
    throw InputError(fmt::format("{} belongs to another version of troupe", path.string()));
  }
  return module;
}

std::unique_ptr<Backend> open_cuda(Communicator& communicator, const DeviceOptions& options) {
  const CudaModule* module = nullptr;
  try {
    together(communicator, [&] {
      module = &load_module();
      module->list_gpus();
    });
  } catch (const Error& error) {
    throw InputError(
        fmt::format("cannot use a GPU: {}. To use the CPU, set run.device=cpu", error.what()));
  }
  return open_gpu(*module, communicator, options);
}

}  // namespace

void notify_on_stderr(const std::string& line) { fmt::print(stderr, "troupe: {}\n", line); }

std::unique_ptr<Backend> open_device(Communicator& communicator, const DeviceOptions& options) {
  if (options.choice == DeviceChoice::kCuda ||
      (options.choice == DeviceChoice::kAuto && job_has_gpu(communicator, options.notify))) {
    return open_cuda(communicator, options);
  }
  const int threads = options.threads > 0 ? options.threads : available_threads(communicator);
  std::unique_ptr<Backend> backend;
  together(communicator, [&] { backend = make_cpu_backend(communicator, threads); });
  return backend;
}

}  // namespace troupe::compute
