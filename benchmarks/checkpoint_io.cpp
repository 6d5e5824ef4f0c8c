// troupe's side of the disk timings in checkpoint_speed.py, which says what they mean.
// Holds a state of GPT-2 124M's shapes with AdamW's slots. For each line of input, one of
// "save RUN", "restore RUN", "merge RUN" and "merge-small RUN", it prints the seconds taken.
#include <fmt/core.h>

#include <chrono>
#include <iostream>
#include <thread>

#include "checkpoint/catalog.h"
#include "checkpoint/restore.h"
#include "checkpoint/run_folder.h"
#include "checkpoint/shard.h"
#include "core/random.h"

namespace troupe::checkpoint {
namespace {

using Clock = std::chrono::steady_clock;

/// As a training run on the CPU has by default.
constexpr std::size_t kBufferBytes = std::size_t{256} << 20U;

StateLayout gpt2_layout(std::int64_t width) {
  StateLayout layout{{{"tokens", {50257, width}}, {"positions", {1024, width}}}, {"m", "v"}};
  const auto add_layer = [&](const std::string& path, const Shape& shape) {
    layout.variables.push_back({path + "/weight", shape});
    layout.variables.push_back({path + "/bias", {shape.front()}});
  };
  for (int block = 0; block < 12; ++block) {
    const std::string path = fmt::format("blocks/{}/", block);
    add_layer(path + "attention_norm", {width});
    add_layer(path + "qkv", {3 * width, width});
    add_layer(path + "out", {width, width});
    add_layer(path + "mlp_norm", {width});
    add_layer(path + "up", {4 * width, width});
    add_layer(path + "down", {width, 4 * width});
  }
  add_layer("norm", {width});
  return layout;
}

class Model {
 public:
  explicit Model(std::int64_t width) : layout_(gpt2_layout(width)), memory_(bytes_of(layout_)) {
    const std::span words(reinterpret_cast<std::uint32_t*>(memory_.bytes().data()),
                          memory_.bytes().size() / sizeof(float));
    std::uint32_t index = 0;
    for (std::uint32_t& word : words) word = key_from_seed(1).bits(index++);
  }

  /// From the first byte copied until the commit is durable.
  Clock::duration save(const Path& run) {
    RunFolder folder(fs_, run);
    const auto start = Clock::now();
    folder.commit(write_shards(run, folder.job(), 1), {.step = 1});
    return Clock::now() - start;
  }

  /// The merge of two ranks' shards, with the rest of the commit.
  Clock::duration merge(const Path& run) {
    RunFolder folder(fs_, run);
    const std::vector<ShardReceipt> receipts = write_shards(run, folder.job(), 2);
    const auto start = Clock::now();
    folder.commit(receipts, {.step = 1});
    return Clock::now() - start;
  }

  Clock::duration restore(const Path& run) {
    const auto start = Clock::now();
    const Location newest = locate(fs_, run);
    read_metadata(fs_, newest.folder);
    restore_state(fs_, {.prefix = newest.prefix,
                        .layout = layout_,
                        .pieces = pieces(0, 1),
                        .threads = static_cast<int>(std::thread::hardware_concurrency())});
    return Clock::now() - start;
  }

 private:
  static std::size_t bytes_of(const StateLayout& layout) {
    std::int64_t count = 0;
    for (const Variable& variable : layout.variables) count += element_count(variable.shape);
    return static_cast<std::size_t>(count) * (1 + layout.slots.size()) * sizeof(float);
  }

  [[nodiscard]] std::vector<Piece> pieces(int rank, int ranks) const {
    std::vector<Piece> owned;
    auto* next = reinterpret_cast<float*>(memory_.bytes().data());
    for (const Variable& variable : layout_.variables) {
      const std::int64_t count = element_count(variable.shape);
      const Range rows = even_part(variable.shape.front(), ranks, rank);
      for (const char* slot : {"", "m", "v"}) {
        owned.push_back(
            {variable.path, slot, rows, next + count / variable.shape.front() * rows.begin});
        next += count;
      }
    }
    return owned;
  }

  std::vector<ShardReceipt> write_shards(const Path& run, const std::string& job, int ranks) {
    std::vector<ShardReceipt> receipts;
    for (int rank = 0; rank < ranks; ++rank) {
      SaveProgress progress;
      receipts.push_back(write_shard(fs_, {run, {job, 1, 1}, rank, 1, layout_, pieces(rank, ranks)},
                                     buffer_, progress));
    }
    return receipts;
  }

  FileSystem& fs_ = local_file_system();
  StateLayout layout_;
  /// On huge pages, as the CPU back end's memory is.
  CopyBuffer memory_;
  CopyBuffer buffer_{kBufferBytes};
};

void serve() {
  Model full(768);
  Model small(2);
  std::string command;
  std::string run;
  while (std::cin >> command >> std::ws && std::getline(std::cin, run)) {
    Clock::duration taken{};
    if (command == "save") {
      taken = full.save(run);
    } else if (command == "restore") {
      taken = full.restore(run);
    } else if (command == "merge" || command == "merge-small") {
      taken = (command == "merge" ? full : small).merge(run);
    } else {
      throw InputError("unknown command " + command);
    }
    std::cout << std::chrono::duration<double>(taken).count() << '\n';
  }
}

}  // namespace
}  // namespace troupe::checkpoint

int main() {
  try {
    troupe::checkpoint::serve();
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
