// What a running job makes: debug dumps, and the frames on its link.
#include <cmath>

#include "core/error.h"
#include "diagnostics/dump_dir.h"
#include "diagnostics/dump_notes.h"
#include "messages/console.h"
#include "tests/fuzz/harness.h"

namespace troupe::fuzz {
namespace {

namespace dumps = diagnostics;

// ---- A dump root. Its parts are the names and the contents of its files in turn.

void read_dump(std::string_view input) {
  const Strings parts = parts_of(input, 2);
  Sandbox sandbox;
  for (std::size_t at = 0; at + 1 < parts.size(); at += 2) sandbox.add(parts[at], parts[at + 1]);
  if (const auto notes = dumps::read_notes(sandbox.fs, sandbox.folder)) {
    dumps::describe(notes->left_out);
    if (notes->fault) dumps::details(*notes->fault).push_back(dumps::headline(*notes->fault));
  }
  const dumps::DumpDir dir(sandbox.fs, sandbox.folder);
  std::ignore = dir.find(dumps::has_inf_or_nan);
  for (const dumps::Datum& datum : dir.data()) {
    require(!dir.watched(datum.watch_key(), datum.device).empty(), "a listed tensor is found");
    refusal_of([&] { std::ignore = dir.watched(datum.describe()); });
    refusal_of([&] { std::ignore = dir.node(datum.node); });
  }
  refusal_of([&] { std::ignore = dir.nodes(); });
}

Strings dump_seeds() {
  const std::string device = "/job:worker/replica:0/task:0/device:CPU:0";
  Strings files{std::string(dumps::kCoreMetadataPrefix) + "1", dumps::encode_core_metadata(7, 1),
                dumps::device_folder(device) + "/" + std::string(dumps::kGraphPrefix) + "1",
                dumps::encode_graph({{"rank_0/a", "Enter"},
                                     {"__copy_a", "Copy", {"rank_0/a"}},
                                     {"b", "Log", {"__copy_a", "^rank_0/a"}},
                                     {"c", "Merge", {"b:1"}, device}},
                                    1)};
  const auto add = [&](const dumps::Datum& datum, const HostTensor& tensor) {
    files.push_back(datum.relative_path());
    files.push_back(dumps::encode_tensor(datum, tensor));
  };
  add({.device = device, .node = "rank_0/a", .time = 2}, {DType::kString, {1}, {}, {"x"}});
  add({.device = device, .node = "b", .slot = 1, .time = 3},
      HostTensor::rounded(DType::kBfloat16, {1, 2}, {1, NAN}));
  add({.device = device, .node = "c", .time = 4}, HostTensor::rounded(DType::kFloat32, {}, {2}));

  const dumps::DumpNotes notes{.left_out = {{device, 2, 64, {"d:0"}}, {"other", 1, 8}},
                               .fault = {{.inputs = {{"x", "a:0", "float32", {2}}},
                                          .outputs = {{.range = {.nans = 1}}},
                                          .examples = {4, 5}}}};
  return {joined(files), joined({dumps::kNotesFileName, dumps::to_json_text(notes)})};
}

// ---- A frame, as each kind of message.

template <class Message>
bool decodes_as(const std::string& frame) {
  Message message;
  if (!refusal_of([&] { message = messages::decode<Message>(frame); }).empty()) return false;
  const std::string again = messages::encode(message);
  require(
      again.size() == frame.size() && messages::encode(messages::decode<Message>(again)) == again,
      "a message that was decoded can be sent on");
  return true;
}

void read_frame(std::string_view input) {
  const std::string frame(input);
  const int kinds = decodes_as<messages::ToCoordinator>(frame) +
                    decodes_as<messages::ToRank>(frame) + decodes_as<messages::Orders>(frame) +
                    decodes_as<messages::ConsoleRequest>(frame) +
                    decodes_as<messages::ConsoleReply>(frame);
  if (kinds == 0) throw DamageError("it is no message");
}

Strings frame_seeds() {
  namespace m = messages;
  const checkpoint::SaveAttempt attempt{"job", 5, 1};
  const m::Order order{1, m::Order::Kind::kRate, "optimizer.lr=1"};
  const m::Status status{.state = "running",
                         .loss = 1.5,
                         .score = Score{},
                         .ranks = {{"host", "CPU", {}, 2.0}},
                         .curve = {.points = {2, 1}}};
  return {m::encode<m::ToCoordinator>(m::Heartbeat{.is_waiting = true}),
          m::encode<m::ToCoordinator>(checkpoint::ShardReceipt{attempt, 1, 2, 3}),
          m::encode<m::ToCoordinator>(m::ShardFailure{attempt, "full"}),
          m::encode<m::ToRank>(m::Pulse{}),
          m::encode<m::ToRank>(m::WriteShard{attempt}),
          m::encode<m::ToRank>(m::AbandonSave{2}),
          m::encode<m::ToRank>(m::Dismissal{}),
          m::encode(m::Orders{order, order}),
          m::encode<m::ConsoleRequest>(order),
          m::encode<m::ConsoleRequest>(m::CheckpointRemoved{2, 1}),
          m::encode<m::ConsoleReply>(status),
          m::encode<m::ConsoleReply>(m::Answer{.score = Score{}, .removed = {1, 2}})};
}

}  // namespace

std::vector<Target> job_targets() {
  return {{"dump", read_dump, dump_seeds}, {"link_frame", read_frame, frame_seeds}};
}

}  // namespace troupe::fuzz
