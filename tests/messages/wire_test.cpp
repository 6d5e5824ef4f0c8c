#include "messages/wire.h"

#include <gmock/gmock.h>

#include "core/error.h"

namespace troupe::messages {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

checkpoint::SaveAttempt attempt() { return {.job = "5eed", .step = 1LL << 40, .number = 7}; }

template <class Message, class Content>
Content round_trip(const Content& content) {
  return std::get<Content>(decode<Message>(encode(Message(content))));
}

TEST(Wire, CarriesEveryFieldToTheCoordinator) {
  const Heartbeat beat{.rank = 4095,
                       .phase = Phase::kEvaluating,
                       .step = 9,
                       .save_progress = 11,
                       .step_ms = 2.5,
                       .peak_bytes = 1LL << 33,
                       .device_bytes = 1LL << 36,
                       .work_ms = 2.25,
                       .is_waiting = true,
                       .stalled_s = 3,
                       .idle_s = 2,
                       .longest_step_s = 0.5};
  EXPECT_EQ(round_trip<ToCoordinator>(beat), beat);
  const ShardFailure failure{attempt(), std::string("no\0space", 8)};
  EXPECT_EQ(round_trip<ToCoordinator>(failure), failure);

  const auto receipt =
      round_trip<ToCoordinator>(checkpoint::ShardReceipt{attempt(), 3, 5LL << 32, 0xFFFFFFFE});
  EXPECT_EQ(receipt.attempt, attempt());
  EXPECT_EQ(receipt.rank, 3);
  EXPECT_EQ(receipt.bytes, 5LL << 32);
  EXPECT_EQ(receipt.index_crc, 0xFFFFFFFE);
}

TEST(Wire, CarriesEveryFieldToARank) {
  for (const ToRank& message :
       {ToRank(Pulse{}), ToRank(WriteShard{attempt()}), ToRank(AbandonSave{3}), ToRank(SaveAgain{}),
        ToRank(Dismissal{ExitCode::kPreempted})}) {
    EXPECT_EQ(decode<ToRank>(encode(message)), message);
  }
}

TEST(Wire, RefusesAFrameThatIsCutOrOverlong) {
  const std::string frame = encode(ToRank(WriteShard{attempt()}));
  for (std::size_t size = 0; size < frame.size(); ++size) {
    EXPECT_THROW(decode<ToRank>(frame.substr(0, size)), DamageError) << size;
  }
  EXPECT_THROW(decode<ToRank>(frame + "x"), DamageError);
}

TEST(Wire, RefusesAnUnknownKindOfMessage) {
  for (const char index : {'\x7f', '\xff'}) {
    std::string frame = encode(ToRank(Pulse{}));
    frame.replace(1, 4, 4, index);
    EXPECT_THROW(decode<ToRank>(frame), DamageError);
  }
}

TEST(Wire, RefusesALengthBeyondTheFrameBeforeAllocating) {
  std::string frame = encode(ToRank(WriteShard{attempt()}));
  frame[frame.find("5eed") - 5] = '\x20';  // The job's name now claims 512 MiB.
  EXPECT_THAT([&] { decode<ToRank>(frame); },
              ThrowsMessage<DamageError>(HasSubstr("536870916 is longer than the frame")));
}

}  // namespace
}  // namespace troupe::messages
