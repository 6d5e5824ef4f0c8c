// Dumps and TensorBoard's events, as files.
#include <gmock/gmock.h>

#include <cerrno>
#include <limits>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/proto/event.pb.h"
#include "core/records.h"
#include "diagnostics/dump_dir.h"
#include "diagnostics/dump_writer.h"
#include "diagnostics/tensorboard.h"
#include "tests/support/faulty_file_system.h"

namespace troupe::diagnostics {
namespace {

using Json = nlohmann::json;
using Names = std::vector<std::string>;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;
using testing::UnorderedElementsAreArray;

constexpr const char* kCpu = "/job:localhost/replica:0/task:0/cpu:0";
constexpr const char* kGpu0 = "/job:localhost/replica:0/task:0/device:GPU:0";
constexpr const char* kGpu1 = "/job:localhost/replica:0/task:0/device:GPU:1";
constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

template <class Number>
HostTensor vector_of(DType dtype, const std::vector<Number>& values) {
  return HostTensor::of(dtype, {std::ssize(values) / (is_complex(dtype) ? 2 : 1)}, values);
}

HostTensor floats(const std::vector<float>& values) { return vector_of(DType::kFloat32, values); }

bool is_bad(const std::optional<HostTensor>& tensor) { return has_inf_or_nan({}, tensor); }

Json fixture_cases(const std::string& group) {
  const Path file = Path(TROUPE_FIXTURES) / group / "expected.json";
  return Json::parse(read_file(local_file_system(), file)).at("cases");
}

// ---- Names

TEST(DeviceFolder, FollowsFromTheNameAndLeadsBackToIt) {
  EXPECT_EQ(device_folder("/job:ps/replica:1/task:2/cpu:0"),
            "_tfdbg_device_,job_ps,replica_1,task_2,cpu_0");
  EXPECT_EQ(device_of_folder("_tfdbg_device_,job_ps,replica_1,task_2,cpu_0"),
            "/job:ps/replica:1/task:2/cpu:0");
  for (const char* device : {kGpu1, "/job:my_job/device:XLA_CPU:10"}) {
    EXPECT_EQ(device_of_folder(device_folder(device)), device);
  }
}

TEST(Datum, IsReadFromItsPath) {
  FaultyFileSystem fs;
  const Path relative = device_folder(kCpu) + "/ns1/ns2/node_a_1_2_DebugIdentity_1472563253536385";
  const Datum datum = Datum::at(fs, "/dump", relative);
  EXPECT_EQ(datum.debug_op, "DebugIdentity");
  EXPECT_EQ(datum.node, "ns1/ns2/node_a_1");
  EXPECT_EQ(datum.slot, 2);
  EXPECT_EQ(datum.tensor_name(), "ns1/ns2/node_a_1:2");
  EXPECT_EQ(datum.time, 1472563253536385);
  EXPECT_EQ(datum.watch_key(), "ns1/ns2/node_a_1:2:DebugIdentity");
  EXPECT_EQ(datum.file, "/dump" / relative);
  EXPECT_EQ(datum.relative_path(), relative);
  EXPECT_EQ(datum.describe(),
            "{DebugTensorDatum (/job:localhost/replica:0/task:0/cpu:0) ns1/ns2/node_a_1:2 @ "
            "DebugIdentity @ 1472563253536385}");
  EXPECT_EQ(Datum::at(fs, "/dump", relative.string() + "-1").time, datum.time);
}

TEST(Datum, HasNoSizeWithoutItsFile) {
  FaultyFileSystem fs;
  EXPECT_EQ(Datum::at(fs, "/dump", "ns1/ns2/node_foo_1_2_DebugIdentity_42").size_bytes,
            std::nullopt);
}

// ---- NaNs and infinities

TEST(HasInfOrNan, FindsEitherOrBothAndNothingElse) {
  EXPECT_TRUE(is_bad(floats({kNan, kNan, 7})));
  EXPECT_TRUE(is_bad(floats({kInf, kInf, 7})));
  EXPECT_TRUE(is_bad(floats({kInf, kNan, 7})));
  EXPECT_FALSE(is_bad(floats({0, 0, 7})));
  EXPECT_FALSE(is_bad(floats({})));
}

TEST(HasInfOrNan, KnowsEveryKindOfFloat) {
  const auto check = [](DType dtype, auto largest, auto bad) {
    using Bits = std::vector<decltype(bad)>;
    EXPECT_FALSE(is_bad(vector_of(dtype, Bits{0, 0, largest, largest}))) << name_of(dtype);
    EXPECT_TRUE(is_bad(vector_of(dtype, Bits{0, 0, largest, bad}))) << name_of(dtype);
  };
  check(DType::kFloat64, 1e308, double{-kInf});
  check(DType::kComplex64, 3e38F, kInf);
  check(DType::kComplex128, 1e308, double{kNan});
  check(DType::kBfloat16, std::uint16_t{0x7F7F}, std::uint16_t{0x7FC0});
  check(DType::kBfloat16, std::uint16_t{0x7F7F}, std::uint16_t{0xFF80});
  check(DType::kFloat16, std::uint16_t{0x7BFF}, std::uint16_t{0x7C00});
  check(DType::kFloat8E5m2, std::uint8_t{0x7B}, std::uint8_t{0x7C});
  check(DType::kFloat8E4m3fn, std::uint8_t{0x7E}, std::uint8_t{0x7F});
}

TEST(HasInfOrNan, IsFalseForIntegersAndStrings) {
  EXPECT_FALSE(is_bad(vector_of<std::int16_t>(DType::kInt16, {1, 3, 0x7FC0, -1})));
  EXPECT_FALSE(is_bad(vector_of<std::uint8_t>(DType::kBool, {1, 0})));
  EXPECT_FALSE(
      is_bad(HostTensor{.dtype = DType::kString, .shape = {2}, .strings = {"nan", "inf"}}));
}

// ---- Reading. All of it is on a disk in memory, which only the file-system seam can reach.

class Dumps : public testing::Test {
 protected:
  Dumps() { fs_.make_directory("/dump"); }

  Path put(const std::string& device, const std::string& name, std::string_view contents = "") {
    Path file = Path("/dump") / device_folder(device) / name;
    make_directories(fs_, file.parent_path());
    write_file(fs_, file, contents);
    return file;
  }

  DumpDir load(const DumpDirOptions& options = {}) { return {fs_, "/dump", options}; }

  /// The same node on three devices, with a graph for each.
  std::vector<PartitionGraph> put_three_devices() {
    put(kCpu, "node_foo_1_2_DebugIdentity_1472563253536386");
    put(kGpu0, "node_foo_1_2_DebugIdentity_1472563253536385");
    put(kGpu1, "node_foo_1_2_DebugIdentity_1472563253536387");
    std::vector<PartitionGraph> graphs;
    for (const char* device : {kCpu, kGpu0, kGpu1}) {
      graphs.push_back({{.name = "node_foo_1", .op = "FooOp", .device = device}});
    }
    return graphs;
  }

  FaultyFileSystem fs_;
};

TEST_F(Dumps, AMissingRootIsRefused) {
  EXPECT_THAT([&] { DumpDir(fs_, "/other"); },
              ThrowsMessage<InputError>(HasSubstr("does not exist")));
}

TEST_F(Dumps, AnEmptyRootHoldsNothing) {
  const DumpDir dir = load();
  EXPECT_EQ(dir.t0(), std::nullopt);
  EXPECT_THAT(dir.data(), IsEmpty());
  EXPECT_THAT([&] { return dir.nodes(); },
              ThrowsMessage<InputError>(HasSubstr("no partition graphs")));
}

TEST_F(Dumps, AFileWithAnotherKindOfNameIsRefused) {
  put(kCpu, ".DS_Store");
  for (const char* name :
       {"node1_DebugIdentity_1234", "a_b_DebugIdentity_1", "a_0_DebugIdentity_"}) {
    const Path file = put(kCpu, name);
    EXPECT_THAT([&] { load(); },
                ThrowsMessage<InputError>(HasSubstr("does not conform to the naming pattern")));
    fs_.remove(file);
  }
  EXPECT_EQ(load().size(), 0);
}

TEST_F(Dumps, ANodesNameMayRecurOnOtherDevices) {
  const DumpDir dir = load({put_three_devices()});
  EXPECT_THAT(dir.devices(), ElementsAre(kCpu, kGpu0, kGpu1));
  EXPECT_EQ(dir.t0(), 1472563253536385);
  EXPECT_EQ(dir.size(), 3);
  EXPECT_THAT([&] { return dir.nodes("/job:localhost/replica:0/task:0/device:GPU:2"); },
              ThrowsMessage<InputError>(HasSubstr("invalid device name: ")));
  EXPECT_THAT(dir.nodes(), ElementsAre("node_foo_1", "node_foo_1", "node_foo_1"));
  EXPECT_THAT(dir.nodes(kCpu), ElementsAre("node_foo_1"));
  EXPECT_THAT([&] { return dir.node("node_foo_1"); },
              ThrowsMessage<InputError>(HasSubstr("several devices")));
  EXPECT_THAT([&] { return dir.watched("node_foo_1:2"); },
              ThrowsMessage<InputError>(HasSubstr("several devices")));
  EXPECT_EQ(dir.watched("node_foo_1:2", kGpu1).at(0).time, 1472563253536387);
}

TEST_F(Dumps, ANodesNameMayNotRecurOnOneDevice) {
  std::vector<PartitionGraph> graphs = put_three_devices();
  graphs[2].push_back(graphs[2].front());
  EXPECT_THAT([&] { load({graphs}); },
              ThrowsMessage<DamageError>(HasSubstr("duplicate node name on device ")));
}

TEST_F(Dumps, LoadingListsFoldersThroughTheSeamAndOpensNoTensor) {
  put_three_devices();
  std::set<std::string> listed;
  fs_.before_each([&](const FaultyFileSystem::Operation& operation) {
    EXPECT_THAT(operation.name, testing::AnyOf("list", "status"));
    if (operation.name == "list") listed.insert(operation.path.filename());
  });
  EXPECT_EQ(load().size(), 3);
  EXPECT_THAT(listed,
              ElementsAre(device_folder(kCpu), device_folder(kGpu0), device_folder(kGpu1), "dump"));
}

TEST_F(Dumps, ValidationWantsEachTensorInTheGraphAndAfterItsInputs) {
  put(kCpu, "early_0_DebugIdentity_10");
  put(kCpu, "sum_0_DebugIdentity_10");
  put(kCpu, "late_1_DebugIdentity_11");
  const auto with = [&](const char* op, const char* late_op, const Names& inputs) {
    return load({{{{"early", "Const", {}, kCpu}, {"late", late_op}, {"sum", op, inputs}}}});
  };
  EXPECT_THAT([&] { with("Add", "Const", {"early", "late:1"}); },
              ThrowsMessage<DamageError>(HasSubstr("causality violated")));
  EXPECT_NO_THROW(with("Add", "Const", {"early", "late:0", "^late"}));
  EXPECT_NO_THROW(with("Merge", "Const", {"early", "late:1"}));
  EXPECT_NO_THROW(with("Add", "NextIteration", {"early", "late:1"}));
  const PartitionGraph partial{{"early", "Const", {}, kCpu}};
  EXPECT_THAT([&] { load({{partial}}); },
              ThrowsMessage<DamageError>(HasSubstr("is not in the partition graph")));
  EXPECT_NO_THROW(load({{partial}, false}));
}

TEST_F(Dumps, TensorsWithoutNumbersAreNeverBad) {
  int files = 0;
  const auto read = [&](DType dtype, const std::vector<std::byte>& bytes) {
    const std::string contents = encode_tensor({}, {dtype, {1}, bytes});
    return read_tensor(fs_, put(kCpu, std::to_string(++files), contents));
  };
  EXPECT_EQ(read(DType::kFloat32, {}), std::nullopt) << "not initialized";
  for (const DType object : {DType::kResource, DType::kVariant}) {
    EXPECT_EQ(read(object, floats({kNan}).bytes), std::nullopt);
  }
  EXPECT_FALSE(is_bad(std::nullopt));
  EXPECT_EQ(read(DType::kFloat32, floats({2}).bytes), floats({2}));
  EXPECT_THAT([&] { read(DType::kFloat64, floats({2}).bytes); },
              ThrowsMessage<DamageError>(HasSubstr("do not fill the shape [1]")));
  EXPECT_THROW(read_tensor(fs_, put(kCpu, "text", "not an event")), DamageError);
}

TEST(TensorFlowsDump, GivesTensorFlowsAnswers) {
  const Json expected = fixture_cases("tfdbg").at("dump");
  const DumpDir dir(local_file_system(), Path(TROUPE_FIXTURES) / "tfdbg/dump");
  EXPECT_EQ(Json(dir.devices()), expected["devices"]);
  EXPECT_EQ(expected["t0"], *dir.t0());
  EXPECT_EQ(expected["core_metadata"]["global_step"], *dir.step());
  for (const auto& [device, nodes] : expected["nodes"].items()) {
    EXPECT_EQ(dir.nodes(device).size(), nodes.size());
    for (const auto& [name, facts] : nodes.items()) {
      const DumpNode& node = dir.node(name, device);
      EXPECT_EQ(facts["op"], node.op);
      EXPECT_EQ(Json(node.inputs), facts["inputs"]);
      EXPECT_EQ(Json(node.control_inputs), facts["control_inputs"]);
      EXPECT_THAT(node.recipients, UnorderedElementsAreArray(facts["recipients"].get<Names>()));
    }
  }

  ASSERT_EQ(dir.size(), expected["size"]);
  for (std::size_t index = 0; index < dir.size(); ++index) {
    const Datum& datum = dir.data()[index];
    const Json& facts = expected["data"][index];
    EXPECT_EQ(facts["device"], datum.device);
    EXPECT_EQ(facts["watch_key"], datum.watch_key());
    EXPECT_EQ(facts["timestamp"], datum.time);
    EXPECT_EQ(facts["dump_size_bytes"], *datum.size_bytes);
    const HostTensor tensor = dir.tensor(datum).value();
    EXPECT_EQ(Json(tensor.shape), facts["tensor"]["shape"]);
    EXPECT_EQ(facts["tensor"]["dtype"], std::string(name_of(tensor.dtype)));
    for (std::int64_t at = 0; at < tensor.view().number_count(); ++at) {
      const double number = tensor.view().number(at);
      EXPECT_EQ(std::isfinite(number) ? Json(number) : Json(tensor.view().number_text(at)),
                facts["tensor"]["values"][at]);
    }
  }
  EXPECT_THAT(dir.tensor(dir.watched("label").at(0))->strings, ElementsAre("ab", ""));

  // The last two are bfloat16, in which TensorFlow sees no NaN.
  Names bad;
  for (const Datum& datum : dir.find(has_inf_or_nan)) bad.push_back(datum.node);
  EXPECT_THAT(bad, ElementsAre("loss/log", "loss/rows", "loss/as_bfloat16", "loss/as_bfloat16/_3"));
  EXPECT_EQ(dir.find(has_inf_or_nan, 1).size(), 1);
}

// ---- Writing

constexpr std::int64_t kLimit = 1 << 20;

/// Each tensor is one more in a chain of nodes, and has so many KiB.
Dump chain(std::int64_t step, bool expendable, const std::vector<std::size_t>& sizes = {400}) {
  Capture capture{.device = kCpu};
  for (const std::size_t kibibytes : sizes) {
    const std::int64_t index = std::ssize(capture.graph);
    const std::string node = "chain/n" + std::to_string(index);
    capture.graph.push_back({node, "Op", index == 0 ? Names{} : Names{capture.graph.back().name}});
    capture.tensors.push_back({node, 0, index, floats(std::vector<float>(kibibytes * 256, 1))});
  }
  return {{step, expendable}, 1000, {pack(capture, 1000, room_for_devices(kLimit, 1))}};
}

TEST(DumpFolder, KeepsADumpWithinTheLimitAndSaysWhatItLacks) {
  FaultyFileSystem fs;
  DumpFolder(fs, "/run/dumps", kLimit).write(chain(7, false, {500, 500, 300}));
  const auto after_crash = fs.after_crash(FaultyFileSystem::Crash::kPower);
  const DumpDir dir(*after_crash, "/run/dumps/step_7");
  EXPECT_EQ(dir.step(), 7);
  EXPECT_EQ(dir.nodes().size(), 3);
  ASSERT_EQ(dir.size(), 2);
  EXPECT_EQ(dir.data()[1].describe(),
            "{DebugTensorDatum (" + std::string(kCpu) + ") chain/n2:0 @ DebugIdentity @ 1002}");
  EXPECT_EQ(describe(read_notes(fs, "/run/dumps/step_7")->left_out),
            "debug.max_dump_mb left no room for 1 more (0.5 MiB), such as chain/n1:0");
}

TEST(Allowance, GoesOnRefusingANameThatItHasRefused) {
  Allowance allowance(100'000);
  LeftOut left_out;
  EXPECT_FALSE(allowance.take("x:0", 200'000, left_out));
  EXPECT_FALSE(allowance.take("x:0", 10, left_out));
  EXPECT_TRUE(allowance.take("y:0", 10, left_out));
  EXPECT_EQ(left_out.count, 2);
}

TEST(DumpFolder, RemovesOnlyExpendableDumpsOldestFirstEvenAfterARestart) {
  FaultyFileSystem fs;
  DumpFolder folder(fs, "/dumps", kLimit);
  for (const int step : {8, 9, 10}) folder.write(chain(step, true));
  EXPECT_THAT(fs.list("/dumps"), ElementsAre("step_10", "step_9"));
  fs.rename("/dumps/step_9", "/dumps/step_9.mine");
  fs.make_directory("/dumps/.unfinished-0");

  DumpFolder next_job(fs, "/dumps", kLimit);
  next_job.write(chain(10, true));
  EXPECT_THAT(fs.list("/dumps"), ElementsAre("step_10", "step_9.mine"));
  for (int twice = 0; twice < 2; ++twice) next_job.write(chain(11, false, {100}));
  EXPECT_THAT(fs.list("/dumps"), ElementsAre("step_11", "step_11.1", "step_9.mine"));
}

TEST(DumpFolder, CutsANewDumpToWhatTheKeptOnesLeaveAndSavesRoomForAFault) {
  FaultyFileSystem fs;
  DumpFolder folder(fs, "/dumps", kLimit);
  const std::int64_t bytes = folder.write(chain(1, false, {500})).notes.bytes;
  const DumpNotes cut = folder.write(chain(2, false, {240, 200, 10})).notes;
  EXPECT_EQ(DumpDir(fs, "/dumps/step_2").size(), 1);
  EXPECT_THAT(describe(cut.left_out), HasSubstr("no room for 2 more"));
  EXPECT_THAT([&] { folder.write(chain(3, false)); },
              testing::ThrowsMessage<Error>(HasSubstr("no room within debug.max_dump_mb")));

  Dump fault = chain(4, false, {80});
  fault.notes.fault = Fault{};
  const DumpNotes evidence = folder.write(fault).notes;
  EXPECT_EQ(evidence.tensors, 1);
  EXPECT_LE(bytes + cut.bytes + evidence.bytes, kLimit);
  EXPECT_THAT(fs.list("/dumps"), ElementsAre("step_1", "step_2", "step_4"));

  remove_tree(fs, "/dumps/step_1");
  EXPECT_EQ(folder.write(chain(5, false, {200})).notes.tensors, 1);
}

TEST(DumpFolder, LeavesNothingBehindOnAFullDisk) {
  FaultyFileSystem fs;
  DumpFolder folder(fs, "/dumps", kLimit);
  fs.before_each([](const FaultyFileSystem::Operation& operation) {
    if (operation.name == "write_at" && operation.path.filename() == kNotesFileName) {
      FaultyFileSystem::fail(operation, ENOSPC);
    }
  });
  EXPECT_THROW(folder.write(chain(1, false)), IoError);
  EXPECT_THAT(fs.list("/dumps"), IsEmpty());
}

// ---- TensorBoard

/// As in "3 loss 0.5", for the tags that do not depend on the clock.
Names scalars_in(std::string_view records) {
  Names scalars;
  while (const auto payload = take_record(records)) {
    proto::Event event;
    EXPECT_TRUE(event.ParseFromString(std::string(*payload)));
    if (event.has_session_log()) scalars.push_back(std::to_string(event.step()) + " start");
    for (const auto& value : event.summary().value()) {
      if (!value.tag().ends_with("loss") && value.tag() != "save_s") continue;
      scalars.push_back(std::to_string(event.step()) + " " + value.tag() + " " +
                        Json(value.simple_value()).dump());
    }
  }
  EXPECT_THAT(records, IsEmpty());
  return scalars;
}

TEST(Records, AreFramedAsTensorFlowFramesThem) {
  for (const Json& facts : fixture_cases("events")) {
    const std::string file = read_file(
        local_file_system(), Path(TROUPE_FIXTURES) / "events" / facts["file"].get<std::string>());
    std::string again;
    std::size_t count = 0;
    for (std::string_view rest = file; const auto payload = take_record(rest); ++count) {
      append_record(again, *payload);
    }
    EXPECT_EQ(count, facts["events"].size());
    EXPECT_TRUE(again == file);
  }
  const std::string name = fixture_cases("events")["simple_value"]["file"];
  EXPECT_THAT(scalars_in(read_file(local_file_system(), Path(TROUPE_FIXTURES) / "events" / name)),
              ElementsAre("0 loss 2.5", "10 loss 1.5", "20 loss 0.5"));
}

TEST(Records, AnyCutOrChangedByteIsNoticed) {
  std::string record;
  append_record(record, "payload");
  for (std::size_t at = 0; at < record.size(); ++at) {
    std::string changed = record;
    changed[at] ^= 1;
    for (std::string_view broken :
         {std::string_view(changed), std::string_view(record).substr(0, at)}) {
      EXPECT_EQ(take_record(broken), std::nullopt) << at;
    }
  }
}

TEST(Events, HoldEachStepOnceHoweverFarARunGoesBack) {
  FaultyFileSystem fs;
  fs.make_directory("/run");
  const auto job = [&](std::int64_t from, std::int64_t to, double loss,
                       std::optional<Score> score = {}) {
    const Path file = begin_events(fs, "/run", from, score, [&](const auto& name, auto bytes) {
      replace_file(fs, "/run/" + name, bytes);
    });
    EventFile events(fs, file);
    for (std::int64_t step = from + 1; step <= to; ++step) {
      events.append(std::array{StepRecord{.step = step, .loss = loss, .step_ms = 1}});
    }
    events.append_save(from + 1, 0.5);
    return events;
  };
  const auto all = [&] {
    std::string records;
    for (const std::string& name : fs.list("/run")) records += read_file(fs, "/run/" + name);
    return scalars_in(records);
  };

  EventFile presumed_dead = job(0, 3, 9);
  fs.open_to_append("/run/" + fs.list("/run").back())->append("torn");
  job(2, 4, 8, Score{7.5});
  presumed_dead.append_save(2, 99);
  EXPECT_THAT(all(), ElementsAre("1 start", "1 loss 9.0", "2 loss 9.0", "1 save_s 0.5", "3 start",
                                 "2 eval_loss 7.5", "3 loss 8.0", "4 loss 8.0", "3 save_s 0.5"));
  job(2, 2, 0, Score{7.5});
  const Names scalars = all();
  EXPECT_EQ(std::ranges::count(scalars, "2 eval_loss 7.5"), 1);
  job(1, 2, 6);
  EXPECT_THAT(all(), ElementsAre("1 start", "1 loss 9.0", "1 save_s 0.5", "3 start", "3 start",
                                 "2 start", "2 loss 6.0", "2 save_s 0.5"));
}

}  // namespace
}  // namespace troupe::diagnostics
