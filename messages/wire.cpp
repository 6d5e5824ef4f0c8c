#include "messages/wire.h"

#include <fmt/core.h>

#include <cereal/archives/portable_binary.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/variant.hpp>
#include <sstream>

#include "core/error.h"
#include "messages/console.h"

namespace troupe::messages {
namespace {

struct FrameReader : cereal::PortableBinaryInputArchive {
  FrameReader(std::istream& stream, std::size_t size)
      : PortableBinaryInputArchive(stream), frame_bytes(size) {}

  std::size_t frame_bytes;
};

template <class Enum>
void check_known(Enum value, Enum last) {
  if (value > last) throw cereal::Exception("a kind of value is unknown");
}

}  // namespace
}  // namespace troupe::messages

namespace cereal {

/// Cereal calls this between reading a container's length and allocating that many elements.
inline void epilogue(PortableBinaryInputArchive& archive, const SizeTag<size_type&>& length) {
  if (length.size > static_cast<troupe::messages::FrameReader&>(archive).frame_bytes) {
    throw Exception("a length of " + std::to_string(length.size) + " is longer than the frame");
  }
}

/// Cereal's own would copy any byte into a bool.
inline void load(PortableBinaryInputArchive& archive, bool& flag) {
  std::uint8_t byte = 0;
  archive(byte);
  if (byte > 1) throw Exception("a flag is neither 0 nor 1");
  flag = byte == 1;
}

template <class Item>
void save(PortableBinaryOutputArchive& archive, const std::vector<Item>& items) {
  archive(make_size_tag(static_cast<size_type>(items.size())));
  for (const Item& item : items) archive(item);
}

/// Grows as the items arrive. Cereal's own would first allocate as many as the length claims.
template <class Item>
void load(PortableBinaryInputArchive& archive, std::vector<Item>& items) {
  size_type count = 0;
  archive(make_size_tag(count));
  items.clear();
  while (items.size() < count) archive(items.emplace_back());
}

}  // namespace cereal

namespace troupe {

template <class Archive>
void serialize(Archive& archive, Score& score) {
  archive(score.loss, score.tokens, score.accuracy, score.accuracy_top5,
          score.accuracy_per_sequence);
}

}  // namespace troupe

namespace troupe::checkpoint {

template <class Archive>
void serialize(Archive& archive, SaveAttempt& attempt) {
  archive(attempt.job, attempt.step, attempt.number);
}

template <class Archive>
void serialize(Archive& archive, ShardReceipt& receipt) {
  archive(receipt.attempt, receipt.rank, receipt.bytes, receipt.index_crc);
}

}  // namespace troupe::checkpoint

namespace troupe::messages {

template <class Archive>
void serialize(Archive& archive, Heartbeat& beat) {
  archive(beat.rank, beat.phase, beat.step, beat.save_progress, beat.step_ms, beat.peak_bytes,
          beat.device_bytes, beat.work_ms, beat.is_waiting, beat.stalled_s, beat.idle_s,
          beat.longest_step_s);
  check_known(beat.phase, Phase::kStarting);
}

template <class Archive>
void serialize(Archive& archive, ShardFailure& failure) {
  archive(failure.attempt, failure.problem);
}

template <class Archive>
void serialize(Archive& archive, Pulse& pulse) {
  archive(pulse.phase, pulse.step);
  check_known(pulse.phase, Phase::kStarting);
}

template <class Archive>
void serialize(Archive& archive, WriteShard& write) {
  archive(write.attempt);
}

template <class Archive>
void serialize(Archive& archive, AbandonSave& abandon) {
  archive(abandon.save);
}

template <class Archive>
void serialize(Archive& /*archive*/, SaveAgain& /*again*/) {}

template <class Archive>
void serialize(Archive& archive, Dismissal& dismissal) {
  archive(dismissal.code);
}

template <class Archive>
void serialize(Archive& archive, Order& order) {
  archive(order.number, order.kind, order.text);
  check_known(order.kind, Order::Kind::kStop);
}

template <class Archive>
void serialize(Archive& /*archive*/, StatusRequest& /*request*/) {}

template <class Archive>
void serialize(Archive& archive, CheckpointRemoved& removed) {
  archive(removed.step, removed.newest_left);
}

template <class Archive>
void serialize(Archive& archive, RankStatus& rank) {
  archive(rank.host, rank.device, rank.latest, rank.slowdown);
}

template <class Archive>
void serialize(Archive& archive, Status& status) {
  archive(status.state, status.step, status.loss, status.score, status.step_seconds,
          status.tokens_per_s, status.saved_step, status.saving_step, status.saving_seconds,
          status.settings, status.ranks, status.curve.first_step, status.curve.stride,
          status.curve.points);
}

template <class Archive>
void serialize(Archive& archive, Answer& answer) {
  archive(answer.outcome, answer.problem, answer.step, answer.score, answer.removed,
          answer.removed_data_state);
  check_known(answer.outcome, Answer::Outcome::kTooLate);
}

std::string_view describe(Phase phase) {
  switch (phase) {
    case Phase::kTraining:
      return "training";
    case Phase::kEvaluating:
      return "evaluating";
    case Phase::kWaitingForSave:
      return "waiting for a save";
    case Phase::kFinishing:
      return "finishing";
    case Phase::kPaused:
      return "paused";
    case Phase::kStarting:
      return "starting";
  }
  return "in an unknown phase";
}

std::string describe(int rank, const std::string& host, Phase phase, std::int64_t step) {
  const std::string when = phase == Phase::kStarting ? "" : fmt::format(" after step {}", step);
  return fmt::format("rank {} on {} (last seen {}{})", rank, host, describe(phase), when);
}

template <class Message>
std::string encode(const Message& message) {
  std::ostringstream stream;
  cereal::PortableBinaryOutputArchive writer(stream);
  writer(message);
  return std::move(stream).str();
}

template <class Message>
Message decode(const std::string& frame) {
  try {
    std::istringstream stream(frame);
    FrameReader reader(stream, frame.size());
    Message message;
    reader(message);
    if (stream.peek() != std::istringstream::traits_type::eof()) {
      throw cereal::Exception("bytes follow its end");
    }
    return message;
  } catch (const cereal::Exception& error) {
    throw DamageError(std::string("a message is malformed: ") + error.what());
  }
}

template std::string encode(const ToCoordinator&);
template std::string encode(const ToRank&);
template std::string encode(const Orders&);
template std::string encode(const ConsoleRequest&);
template std::string encode(const ConsoleReply&);
template Orders decode(const std::string&);
template ConsoleRequest decode(const std::string&);
template ConsoleReply decode(const std::string&);
template ToCoordinator decode(const std::string&);
template ToRank decode(const std::string&);

}  // namespace troupe::messages
