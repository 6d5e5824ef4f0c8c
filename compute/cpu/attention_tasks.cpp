#include "compute/cpu/attention_tasks.h"

#include <cstring>

namespace troupe::compute::cpu {
namespace {

std::int64_t cost_of(const AttentionArgs& args) {
  return args.q.size() * args.key_segments.longest;
}

std::int64_t whole_tasks(const AttentionArgs& args) {
  return args.query_segments.count * args.key_heads;
}

/// The fewest that leave the threads idle for at most an eighth of the time.
std::int64_t parts_of_each(const AttentionArgs& args, std::int64_t threads) {
  // Each part packs all keys again, which this many queries pay for.
  constexpr std::int64_t kLeastQueries = 128;
  const std::int64_t most =
      args.query_segments.longest * (args.heads / args.key_heads) / kLeastQueries;
  std::int64_t parts = 1;
  for (; parts < most; ++parts) {
    const std::int64_t tasks = parts * whole_tasks(args);
    if (8 * tasks >= 7 * round_up(tasks, threads)) break;
  }
  return parts;
}

AttentionTask task_at(const AttentionArgs& args, std::int64_t index, std::int64_t parts) {
  return {index / parts / args.key_heads, index / parts % args.key_heads, index % parts, parts};
}

}  // namespace

void AttentionTasks::forward(const AttentionArgs& args) {
  const AttentionKernels& kernels = kernels_[args.q];
  const Matrix scratch = team_.scratch(kernels.scratch_bytes(args));
  const std::int64_t parts = parts_of_each(args, team_.size());
  team_.share_tasks(whole_tasks(args) * parts, cost_of(args), [&](int thread, std::int64_t index) {
    kernels.forward(args, task_at(args, index, parts),
                    scratch.slice_rows(thread, 1).as<std::byte>());
  });
}

void AttentionTasks::backward(const AttentionBackwardArgs& args) {
  const AttentionArgs& forward = args.forward;
  const AttentionKernels& kernels = kernels_[forward.q];
  const Matrix scratch = team_.scratch(kernels.scratch_bytes(forward));
  const auto run = [&](int thread, const AttentionTask& task) {
    kernels.backward(args, task, scratch.slice_rows(thread, 1).as<std::byte>());
  };
  const std::int64_t tasks = whole_tasks(forward);
  if (args.d_bias) {
    for (std::int64_t r = 0; r < args.d_bias.rows; ++r) {
      std::memset(args.d_bias.slice_rows(r, 1).data, 0, args.d_bias.cols * sizeof(float));
    }
    // One thread takes a key head through all segments, so that the bias's sums have a fixed order.
    return team_.share_tasks(forward.key_heads, cost_of(forward),
                             [&](int thread, std::int64_t head) {
                               for (std::int64_t i = head; i < tasks; i += forward.key_heads)
                                 run(thread, task_at(forward, i, 1));
                             });
  }

  const std::int64_t parts = parts_of_each(forward, team_.size());
  const std::int64_t floats = parts > 1 ? parts * kernels.key_sum_floats(forward) : 0;
  auto* key_sums = key_sums_.reserve<float>(tasks * floats * sizeof(float));
  const auto with_sums = [&](std::int64_t index) {
    AttentionTask task = task_at(forward, index, parts);
    task.key_sums = key_sums + index / parts * floats;
    return task;
  };
  team_.share_tasks(tasks * parts, cost_of(forward),
                    [&](int thread, std::int64_t index) { run(thread, with_sums(index)); });
  if (parts == 1) return;
  team_.share_tasks(tasks, tasks * floats, [&](int /*thread*/, std::int64_t task) {
    kernels.finish_backward(args, with_sums(task * parts));
  });
}

std::int64_t AttentionTasks::backward_bytes(const AttentionBackwardArgs& args,
                                            std::int64_t threads) {
  const AttentionArgs& forward = args.forward;
  const AttentionKernels kernels = select_attention_kernels(forward.q.dtype);
  const auto each = static_cast<std::int64_t>(kernels.scratch_bytes(forward));
  const std::int64_t parts = args.d_bias ? 1 : parts_of_each(forward, threads);
  if (parts == 1) return threads * each;
  // The parts' sums then take the place of the threads' own.
  const std::int64_t sums = kernels.key_sum_floats(forward) * std::int64_t{sizeof(float)};
  return threads * (each - sums) + whole_tasks(forward) * parts * sums;
}

}  // namespace troupe::compute::cpu
