// Cluster files, and the commands and scripts that are made of them.
#include "launcher/cluster/cluster_file.h"

#include "core/error.h"
#include "launcher/cluster/job_command.h"
#include "launcher/cluster/slurm.h"
#include "tests/cluster/launched_run.h"

namespace troupe::launcher {
namespace {

using testing::AllOf;
using testing::EndsWith;

Cluster cluster_of(const std::string& text) {
  const ScratchDir files;
  return read_cluster(local_file_system(), files.write("cluster.toml", text));
}

std::string line_of(const std::string& text) {
  return shell_line(job_command(cluster_of(text), {"run.dir=out"}));
}

std::string script_of(const std::string& text, const Path& run = "/runs/a") {
  const Cluster cluster = cluster_of("kind = 'slurm'\n" + text);
  return batch_script(cluster, run, job_command(cluster, {}));
}

TEST(ClusterFile, TheShippedOnesAreValid) {
  for (const auto& [name, part] : {std::pair{"local", "-np 2 --host localhost:2 --bind-to none"},
                                   {"ssh", "-np 16 --host node1:8,node2:8"},
                                   {"slurm", "#SBATCH --ntasks-per-node=4\n"}}) {
    const ScratchDir files;
    const Outcome outcome =
        run_troupe({"launch", fmt::format("{}/cluster-configs/{}.toml", TROUPE_SOURCE_DIR, name),
                    "run.dir=" + (files / "run").string(), "--dry-run"});
    EXPECT_EQ(outcome.code, 0) << outcome;
    EXPECT_THAT(outcome.out, HasSubstr(part));
    EXPECT_EQ(count_of(outcome.out, "run.listen=0.0.0.0"), name == std::string("local") ? 0 : 1);
    EXPECT_THAT(listing(files.path()), IsEmpty());
  }
}

TEST(ClusterFile, AsPeopleSaveAndTypeItGivesTheSameCommand) {
  const std::string clean = line_of("kind = 'ssh'\nranks_per_host = 10\n[ssh]\nhosts = ['a']\n");
  for (const char* text :
       {"\xEF\xBB\xBFkind = 'ssh'\r\n\r\nranks_per_host = 1_0 # né\r\n[ssh]\r\nhosts = ['a',]",
        "ssh.hosts = \"a\"\n\tranks_per_host=\"10\"\nkind=\"ssh\"",
        "kind = 'ssh'\nranks_per_host = 1e1\nssh = {hosts = ['a'], timeout = '20s'}"}) {
    EXPECT_EQ(line_of(text), clean) << text;
  }
}

TEST(ClusterFile, MistakesAreNamed) {
  const std::string ssh = "kind = 'ssh'\n[ssh]\n";
  const std::string slurm = "kind = 'slurm'\n[slurm]\n";
  const std::vector<std::pair<std::string, std::string>> mistakes = {
      {"", "must begin with kind"},
      {"[train]\nsteps = 9", "holds training's settings; a cluster file"},
      {"kind = 'slrum'", "did you mean 'slurm'"},
      {"kind = local", "cluster.toml:1: not valid TOML"},
      {"kind = 'local'\nrestart = 2", "cluster.toml:2: a cluster file has no key \"restart\"; did"},
      {"kind = 'local'\nranks_per_host = 0", "0 is not a whole number from 1"},
      {"kind = 'local'\nranks_per_host = [2]", "is not a whole number"},
      {"kind = 'local'\n[slurm]\nnodes = 2", "[slurm] has no effect"},
      {"kind = 'local'\nmpirun = []", "mpirun is empty"},
      {"kind = 'local'\nnetwork = '$(reboot)'", "is not an interface or a subnet"},
      {"kind = 'local'\n[environment]\nrestarts = '1'", "restarts belongs above"},
      {"kind = 'local'\n[environment]\n'A;B' = '1'", "is not a variable's name"},
      {"kind = 'local'\n[environment]\nA = \"\\u0000\"", "null characters"},
      {"kind = 'slurm'\nnodes = 2", "nodes belongs in [slurm]"},
      {ssh, "ssh.hosts must name a host"},
      {ssh + "hosts = 'a'\nrestarts = 1", "restarts belongs above"},
      {ssh + "hosts = 'a,b'", "is not one host's name"},
      {ssh + "hosts = ['-oProxyCommand']", "is not one host's name"},
      {ssh + "hosts = ['a', 'a']", "names a twice"},
      {ssh + "hosts = 'a'\nmin_hosts = 2", "more than ssh.hosts has"},
      {ssh + "hosts = 'a'\ncommand = 'ssh -p 22'", "write each word apart"},
      {ssh + "hosts = 'a'\n[environment]\nOMPI_MCA_x = '`id`'",
       "interpret the variable OMPI_MCA_x"},
      {slurm + "time = '240'", "a time with a unit"},
      {slurm + "time = '1:30'", "such as 90m"},
      {slurm + "time = '6m'", "leaves nothing for training"},
      {slurm + "account = \"a\\n#SBATCH --nodes=9\"", "is not one line"},
      {slurm + "modules = ['module load cuda']", "whole lines go in slurm.setup"},
      {slurm + "options = ['-C h100']", "--name=value"},
  };
  for (const auto& mistake : mistakes) {
    EXPECT_THAT([&] { cluster_of(mistake.first); },
                testing::ThrowsMessage<InputError>(HasSubstr(mistake.second)))
        << mistake.first;
  }
}

TEST(JobCommand, HasTheBindingTheNetworkAndTheVariables) {
  EXPECT_THAT(
      line_of("kind = 'ssh'\nbind_to = 'numa'\nnetwork = 'ib0'\nprogram = '/opt/my troupe'\n"
              "ssh = {hosts = ['a', 'b'], command = ['ssh', '-p', '22']}\nenvironment.KEY = 'x y'"),
      AllOf(StartsWith("KEY='x y' NCCL_SOCKET_IFNAME==ib0 mpirun "),
            HasSubstr("--map-by numa --bind-to numa"), HasSubstr("--mca btl_tcp_if_include ib0"),
            HasSubstr("--mca oob_tcp_if_include ib0"),
            HasSubstr("--mca plm_rsh_agent 'ssh -p 22 -o BatchMode=yes -o ConnectTimeout=20'"),
            EndsWith("-x KEY -x NCCL_SOCKET_IFNAME '/opt/my troupe' train run.dir=out")));
}

TEST(JobCommand, LeavesOutAParameterThatTheUserGives) {
  const std::string line =
      line_of("kind = 'local'\nmpirun = ['mpirun', '--mca', 'oob_tcp_if_include', 'eth0']");
  EXPECT_EQ(count_of(line, "oob_tcp_if_include"), 1) << line;
}

TEST(ShellWords, ReachAProgramUnchanged) {
  const Words words = {kAwkwardText, "", "~", "a\r\n'\\\x1b[2J\xc2\x9b\3777", "{a,b}", "!x"};
  std::string expected;
  for (const std::string& word : words) expected += "<" + word + ">";
  const std::string line = shell_line(Words{"printf", "<%s>"} + words);
  EXPECT_EQ(line.find_first_of("\r\n\x1b"), std::string::npos);
  EXPECT_EQ(Process({"bash", "-c", line}).wait().out, expected);
}

TEST(BatchScript, HasWhatTheSiteNeeds) {
  EXPECT_EQ(script_of("program = '/bin/troupe'\n[slurm]\nnodes = 3\ngpus_per_node = 8\n"
                      "cpus_per_rank = 4\nmemory = '1T'\ntime = '1-00:30:00'\nsave_time = '2m'\n"
                      "account = 'a'\npartition = 'p'\nqos = 'q'\nmodules = ['cuda/12']\n"
                      "setup = 'ulimit -l $MAX'\noptions = ['--comment=#1 \"x\"', '--exclusive']\n"
                      "[environment]\nA = '$B'",
                      "/runs/100% a"),
            R"(#!/bin/bash -l
#SBATCH --job-name=troupe
#SBATCH --nodes=3
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --mem=1T
#SBATCH --time=1470
#SBATCH --account=a
#SBATCH --partition=p
#SBATCH --qos=q
#SBATCH --output="/runs/100%% a/logs/slurm-%j.log"
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --comment="#1 \"x\""
#SBATCH --exclusive

ulimit -l $MAX
module load cuda/12 || exit 2
export A='$B'
cd )" + shell_word(std::filesystem::current_path().string()) +
                " || exit 2\nexec srun --mpi=pmix --export=ALL --kill-on-bad-exit=1 "
                "--cpu-bind=none --cpus-per-task=4 /bin/troupe train\n");
}

TEST(BatchScript, RefusesAPathThatWouldEndItsLine) {
  EXPECT_THROW(script_of("", "/runs/a\nreboot"), InputError);
}

}  // namespace
}  // namespace troupe::launcher
