#include "launcher/cluster/cluster_file.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <functional>
#include <set>
#include <utility>

#include "core/error.h"
#include "core/suggest.h"
#include "training/settings_toml.h"

namespace troupe::launcher {
namespace {

using training::Domain;
using training::Value;
using Kind = Domain::Kind;

constexpr std::int64_t kLargestFile = 1 << 20;
constexpr std::string_view kEnvironmentPrefix = "environment.";

Words kinds() { return {"local", "ssh", "slurm"}; }
Words bindings() { return {"none", "numa", "socket"}; }

/// Throws InputError for a text that its key cannot take.
using Check = void (*)(const std::string&);

void require(bool holds, const std::string& text, std::string_view wanted) {
  if (!holds) throw InputError(fmt::format("{:?} is not {}", text, wanted));
}

void any_text(const std::string& text) {
  require(text.find('\0') == std::string::npos, text, "free of null characters");
}

void one_line(const std::string& text) {
  const auto is_control = [](unsigned char letter) { return std::iscntrl(letter) != 0; };
  require(std::ranges::none_of(text, is_control), text, "one line of text");
}

void host(const std::string& text) {
  require(is_made_of(text, "._-") && text.front() != '-', text,
          "one host's name or IPv4 address; a user or a port goes in ssh.command");
}

void ssh_word(const std::string& text) {
  require(is_made_of(text, "_-+=.,/@%"), text,
          "a plain word, and mpirun would hand it to a shell; write each word apart, as in "
          "[\"ssh\", \"-p\", \"2222\"], and put anything else in ~/.ssh/config");
}

void mpirun_word(const std::string& text) {
  require(is_made_of(text, "_-+=.,/@%:^"), text,
          "a plain word, and mpirun may hand it to a shell; write each word apart, as in "
          "[\"mpirun\", \"--mca\", \"pml\", \"ucx\"]");
}

void interfaces(const std::string& text) {
  require(text.empty() || is_made_of(text, "._-/,"), text,
          "an interface or a subnet, such as eth0 or 10.0.0.0/16, or several with only commas");
}

void module_name(const std::string& text) {
  require(is_made_of(text, "_-+=.,/@:") && text.front() != '-', text,
          "one module's name, such as cuda/12.4; whole lines go in slurm.setup");
}

void sbatch_option(const std::string& text) {
  one_line(text);
  require(text.starts_with("--") && text != "--" && is_made_of(text.substr(0, text.find('=')), "-"),
          text, "one option in the form --name or --name=value");
}

/// Takes Slurm's DAYS-H:MM:SS too, but no bare number: that is minutes there and seconds here.
double allocation_seconds(const std::string& text) {
  const auto colons = std::ranges::count(text, ':');
  const bool has_one_unit = colons == 0 && text.find_first_of("smhd") == text.size() - 1;
  require(!text.empty() && (colons == 2 || has_one_unit), text,
          "a time with a unit, such as 90m, 12h, 1:30:00 or 2-00:00:00");
  const auto seconds = [](const std::string& part) {
    return std::get<double>(Domain{.kind = Kind::kDuration, .max = 1e9}.parse(part));
  };
  const std::size_t dash = text.find('-');
  if (dash == std::string::npos || dash == 0 || colons != 2) {
    return seconds(text);
  }
  return seconds(text.substr(0, dash) + "d") + seconds(text.substr(dash + 1));
}

struct Key {
  Domain domain;
  /// Throws InputError.
  std::function<void(const Value&)> store;
};

Key count(std::int64_t& field, double min) {
  return {{Kind::kInteger, min, 100'000},
          [&field](const Value& value) { field = std::get<std::int64_t>(value); }};
}

Key duration(double& field, double max) {
  return {{Kind::kDuration}, [&field, max](const Value& value) {
            field = std::get<double>(value);
            if (field < 1 || field > max) {
              throw InputError(fmt::format("{} s is not from 1 to {} s", field, max));
            }
          }};
}

Key text(std::string& field, Check check, Domain domain = {}) {
  return {domain, [&field, check](const Value& value) {
            field = std::get<std::string>(value);
            check(field);
          }};
}

Key list(Words& field, Check check) {
  return {{Kind::kPaths}, [&field, check](const Value& value) {
            field = std::get<Words>(value);
            std::ranges::for_each(field, check);
          }};
}

std::map<std::string, Key> keys_of(Cluster& cluster) {
  SshSection& ssh = cluster.ssh;
  SlurmSection& slurm = cluster.slurm;
  const auto store_kind = [&cluster](const Value& value) {
    const Words names = kinds();
    cluster.kind = static_cast<Cluster::Kind>(
        std::ranges::find(names, std::get<std::string>(value)) - names.begin());
  };
  const auto store_time = [&slurm](const Value& value) {
    slurm.time = allocation_seconds(std::get<std::string>(value));
  };
  return {
      {"kind", {{.kind = Kind::kChoice, .choices = kinds}, store_kind}},
      {"ranks_per_host", count(cluster.ranks_per_host, 1)},
      {"bind_to", text(cluster.bind_to, any_text, {.kind = Kind::kChoice, .choices = bindings})},
      {"network", text(cluster.network, interfaces)},
      {"restarts", count(cluster.restarts, 0)},
      {"program", text(cluster.program, any_text, {Kind::kPath})},
      {"mpirun", list(cluster.mpirun, mpirun_word)},
      {"ssh.hosts", list(ssh.hosts, host)},
      {"ssh.min_hosts", count(ssh.min_hosts, 1)},
      {"ssh.command", list(ssh.command, ssh_word)},
      {"ssh.timeout", duration(ssh.timeout, 3600)},
      {"slurm.nodes", count(slurm.nodes, 1)},
      {"slurm.gpus_per_node", count(slurm.gpus_per_node, 0)},
      {"slurm.cpus_per_rank", count(slurm.cpus_per_rank, 0)},
      {"slurm.memory", text(slurm.memory, one_line)},
      {"slurm.time", {{}, store_time}},
      {"slurm.save_time", duration(slurm.save_time, 65535)},
      {"slurm.account", text(slurm.account, one_line)},
      {"slurm.partition", text(slurm.partition, one_line)},
      {"slurm.qos", text(slurm.qos, one_line)},
      {"slurm.mpi", text(slurm.mpi, mpirun_word)},
      {"slurm.modules", list(slurm.modules, module_name)},
      {"slurm.setup", list(slurm.setup, any_text)},
      {"slurm.options", list(slurm.options, sbatch_option)},
  };
}

Key find_key(const std::map<std::string, Key>& keys, const std::string& name, Cluster& cluster) {
  if (const auto found = keys.find(name); found != keys.end()) return found->second;
  if (name.starts_with(kEnvironmentPrefix)) {
    const std::string variable = name.substr(kEnvironmentPrefix.size());
    require(is_made_of(variable, "_") && std::isdigit(variable.front()) == 0, variable,
            "a variable's name");
    if (keys.contains(variable)) {
      throw InputError(fmt::format("{} belongs above the first [section]", variable));
    }
    return text(cluster.environment[variable], any_text);
  }
  const std::string last_part = name.substr(name.rfind('.') + 1);
  if (keys.contains(last_part)) {
    throw InputError(fmt::format("{} belongs above the first [section]", last_part));
  }
  Words known;
  for (const auto& [key, unused] : keys) {
    if (key.ends_with("." + last_part)) {
      throw InputError(fmt::format("{} belongs in [{}]", last_part, key.substr(0, key.find('.'))));
    }
    known.push_back(key);
  }
  throw InputError(fmt::format("a cluster file has no key {:?}; did you mean '{}'?", name,
                               nearest(name, known)));
}

/// mpirun puts these variables on its ssh command line, at best between double quotes.
Words variables_unfit_for_ssh(const Cluster& cluster) {
  std::map<std::string, std::string> all = cluster.environment;
  for (char* const* entry = environ; *entry != nullptr; ++entry) {
    const std::string_view pair = *entry;
    const std::size_t equals = pair.find('=');
    all.emplace(pair.substr(0, equals), pair.substr(equals + 1));
  }
  Words names;
  for (const auto& [name, value] : all) {
    if (name == "OPAL_PREFIX" && !value.empty() && shell_word(value) != value)
      names.push_back(name);
    if (!name.starts_with("OMPI_MCA_") && !name.starts_with("PMIX_MCA_")) continue;
    if (!is_made_of(name, "_") || value.find_first_of("\"$`\\!\n") != std::string::npos) {
      names.push_back(name);
    }
  }
  return names;
}

Words ssh_conflicts(const Cluster& cluster) {
  const SshSection& ssh = cluster.ssh;
  if (ssh.hosts.empty()) return {"ssh.hosts must name a host"};
  Words problems;
  std::set<std::string> seen;
  for (const std::string& name : ssh.hosts) {
    if (seen.insert(name).second) continue;
    problems.push_back(
        fmt::format("ssh.hosts names {} twice; ranks_per_host gives a host more ranks", name));
  }
  if (ssh.min_hosts > std::ssize(ssh.hosts)) {
    problems.emplace_back("ssh.min_hosts is more than ssh.hosts has");
  }
  if (ssh.command.empty()) problems.emplace_back("ssh.command is empty");
  for (const std::string& name : variables_unfit_for_ssh(cluster)) {
    problems.push_back(fmt::format(
        "mpirun would let other hosts' shells interpret the variable {}; give it a plain value",
        name));
  }
  return problems;
}

Words conflicts(const Cluster& cluster, const training::Values& given) {
  if (!given.contains("kind")) return {R"(it must begin with kind = "local", "ssh" or "slurm")"};
  const std::string kind = std::get<std::string>(given.at("kind"));
  for (const auto& [name, value] : given) {
    const std::string section = name.substr(0, name.find('.'));
    if ((section == "ssh" || section == "slurm") && section != kind) {
      return {fmt::format("[{}] has no effect with kind = \"{}\"", section, kind)};
    }
  }
  if (cluster.mpirun.empty()) return {"mpirun is empty"};
  if (cluster.kind == Cluster::Kind::kSsh) return ssh_conflicts(cluster);
  // Slurm may give its warning a minute early.
  if (given.contains("slurm.time") && cluster.slurm.time <= cluster.slurm.save_time + 60) {
    return {
        fmt::format("slurm.time leaves nothing for training: it must be over a minute more than "
                    "slurm.save_time ({} s)",
                    cluster.slurm.save_time)};
  }
  return {};
}

void refuse_settings_file(const std::string& text, const std::string& file) {
  const training::Assignments settings = training::read_toml(text, file);
  if (settings.values.empty() || !settings.problems.empty()) return;
  throw InputError(fmt::format(
      "{:?} holds training's settings; a cluster file from troupe's cluster-configs/ comes first",
      file));
}

std::string read_text(FileSystem& fs, const std::string& file) {
  try {
    const auto status = fs.status(file);
    if (!status || status->kind != FileKind::kFile) {
      throw InputError(fmt::format(
          "there is no cluster file {:?}; copy one from troupe's cluster-configs/", file));
    }
    if (status->size > kLargestFile) {
      throw InputError(fmt::format("{:?} is over 1 MiB, too large for a cluster file", file));
    }
    return read_file(fs, file);
  } catch (const IoError& error) {
    throw InputError(error.what());
  }
}

}  // namespace

Cluster read_cluster(FileSystem& fs, const std::string& file) {
  Cluster cluster;
  const std::map<std::string, Key> keys = keys_of(cluster);
  const std::string contents = read_text(fs, file);
  refuse_settings_file(contents, file);
  auto [given, problems] = training::read_toml(contents, file, [&](const std::string& name) {
    return find_key(keys, name, cluster).domain;
  });
  for (const auto& [name, value] : given) {
    try {
      find_key(keys, name, cluster).store(value);
    } catch (const InputError& error) {
      problems.push_back(fmt::format("{}: {}: {}", file, name, error.what()));
    }
  }
  if (problems.empty()) {
    for (const std::string& conflict : conflicts(cluster, given)) {
      problems.push_back(fmt::format("{}: {}", file, conflict));
    }
  }
  training::refuse_if_any(problems);

  if (!given.contains("ranks_per_host")) {
    cluster.ranks_per_host = std::max<std::int64_t>(cluster.slurm.gpus_per_node, 1);
  }
  cluster.program = cluster.program.empty() ? std::filesystem::read_symlink("/proc/self/exe")
                                            : std::filesystem::absolute(cluster.program);
  return cluster;
}

}  // namespace troupe::launcher
