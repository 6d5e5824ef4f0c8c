// Attention in any precision and shape, with the CPU back end's dropout masks. Backward works out
// the scores twice, once by queries and once by keys, so that every gradient has one writer.
#include <cfloat>

#include "compute/cuda/kernels/attention_tiles.cuh"

namespace troupe::compute::cuda {
namespace {

/// A block's work. Blocks are numbered by segment, head, tile and slab.
struct Task {
  int slab;
  int first_own;
  int head;
  int segment;

  /// `backwards` starts with the last tile, which under a causal mask has the most to do.
  __device__ static Task of(const AttentionParams& params, const Segments& own, std::int64_t heads,
                            bool backwards) {
    const auto tiles = static_cast<unsigned>((own.longest + kOwnRows - 1) / kOwnRows);
    const unsigned tile = blockIdx.x / params.slabs % tiles;
    const unsigned site = blockIdx.x / params.slabs / tiles;
    return {static_cast<int>(blockIdx.x % params.slabs),
            static_cast<int>(backwards ? tiles - 1 - tile : tile) * kOwnRows,
            static_cast<int>(site % static_cast<unsigned>(heads)),
            static_cast<int>(site / static_cast<unsigned>(heads))};
  }
};

std::int64_t task_count(const AttentionParams& params, const Segments& own, std::int64_t heads) {
  return own.count * heads * ceil_div(own.longest, kOwnRows) * params.slabs;
}

template <class Shape>
__global__ void __launch_bounds__(kAttentionThreads, 1) attention_kernel(AttentionParams params) {
  using T = typename Shape::Element;
  const AttentionArgs& args = params.args.forward;
  const Task task = Task::of(params, args.query_segments, args.heads, true);
  const Site site = Site::at(args, task.segment, task.head);
  if (task.first_own >= site.queries) return;
  auto& shared = shared_as<AttentionShared<Shape>>();
  const Keep keep = Keep::of(args.dropout);

  // The online softmax of this lane's two rows. Four lanes share a row, each with its own sum.
  float largest[2] = {-FLT_MAX, -FLT_MAX};
  float sums[2] = {0, 0};
  Fragment<Shape::kSlab> out{};
  const int keys = site.seen_keys(args, task.first_own + kOwnRows - 1);
  for (int first_key = 0; first_key < keys; first_key += Shape::kStreamed) {
    Fragment<Shape::kStreamed> scores{};
    multiply_tiles<Pass::kForward, Shape>(
        params, site, {task.first_own, first_key, task.slab, first_key == 0}, scores, scores);
    if (site.warp_is_idle<false>(task.first_own)) continue;

    float peak[2] = {largest[0], largest[1]};
    scores.each([&](float& score, int half, int col) {
      score = logit<T>(args, site, task.first_own + scores.row(half), first_key + col, score);
      peak[half] = fmaxf(peak[half], score);
    });
    float shrink[2];
    TROUPE_UNROLL
    for (int half = 0; half < 2; ++half) {
      peak[half] = across_lanes<4>(peak[half], Largest{});
      shrink[half] = exp_of(largest[half] - peak[half]);
      largest[half] = peak[half];
      sums[half] *= shrink[half];
    }
    out.each([&](float& value, int half, int /*col*/) { value *= shrink[half]; });
    scores.each([&](float& score, int half, int col) {
      score = exp_of(score - largest[half]);
      sums[half] += score;
      score *= keep(shared.facts[scores.row(half)], first_key + col);
    });
    store_tile(shared.weights, scores);
    multiply<false>(out, shared.weights, shared.streamed[1]);
  }

  float inverse[2];
  TROUPE_UNROLL
  for (int half = 0; half < 2; ++half) {
    const float sum = across_lanes<4>(sums[half], Plus{});
    inverse[half] = sum == 0 ? 0 : 1 / sum;
    const int query = task.first_own + out.row(half);
    if (task.slab != 0 || lane() % 4 != 0 || query >= site.queries) continue;
    args.stats[site.stat(args, query)] = sum == 0 ? 0 : largest[half] + logf(sum);
  }
  out.each([&](float& value, int half, int /*col*/) { value *= inverse[half]; });
  store_window<T>(args.out, site.window<false, Shape>(params, task.first_own, task.slab), out, 1);
}

/// Two threads for each query, which take the head's packs in turn.
template <class T, int N>
__global__ void __launch_bounds__(kAttentionThreads) delta_kernel(AttentionParams params) {
  const AttentionArgs& args = params.args.forward;
  const Task task = Task::of(params, args.query_segments, args.heads, false);
  const Site site = Site::at(args, task.segment, task.head);
  if (task.slab != 0) return;
  const int query = task.first_own + static_cast<int>(threadIdx.x / 2);
  const int cols = query < site.queries ? params.head_size : 0;
  float delta = 0;
  for (int col = lane() % 2 * N; col < cols; col += 2 * N) {
    const std::int64_t row = site.first_query + query;
    const int at = site.head * params.head_size + col;
    const Floats<N> out = load<N>(element<T>(args.out, row, at));
    const Floats<N> d_out = load<N>(element<T>(params.args.d_out, row, at));
    TROUPE_UNROLL
    for (int i = 0; i < N; ++i) delta += out.at[i] * d_out.at[i];
  }
  delta = across_lanes<2>(delta, Plus{});
  if (cols > 0 && lane() % 2 == 0) params.deltas[site.stat(args, query)] = delta;
}

/// The weights of one pair of tiles, after dropout, and the gradient of its logits.
template <class Shape>
struct TileGradient {
  Fragment<Shape::kStreamed> weights;
  Fragment<Shape::kStreamed> d_logits;
};

template <Pass ThePass, class Shape>
__device__ __forceinline__ TileGradient<Shape> tile_gradient(const AttentionParams& params,
                                                             const Site& site,
                                                             const TilePlace& place) {
  constexpr bool kByKeys = ThePass == Pass::kBackwardByKeys;
  const AttentionArgs& args = params.args.forward;
  const Keep keep = Keep::of(args.dropout);
  TileGradient<Shape> tile{};
  multiply_tiles<ThePass, Shape>(params, site, place, tile.weights, tile.d_logits);
  if (site.warp_is_idle<kByKeys>(place.first_own)) return tile;
  tile.weights.each_with(tile.d_logits, [&](float& weight, float& gradient, int half, int col) {
    const int row = tile.weights.row(half);
    const int query = kByKeys ? place.first_streamed + col : place.first_own + row;
    const int key = kByKeys ? place.first_own + row : place.first_streamed + col;
    const QueryFacts& facts = shared_as<AttentionShared<Shape>>().facts[kByKeys ? col : row];
    const float share =
        exp_of(logit<typename Shape::Element>(args, site, query, key, weight) - facts.log_sum);
    const float kept = keep(facts, key);
    weight = share * kept;
    gradient = share * (gradient * kept - facts.delta);
  });
  return tile;
}

template <class Shape>
__global__ void __launch_bounds__(kAttentionThreads, 1)
    query_gradient_kernel(AttentionParams params) {
  const AttentionArgs& args = params.args.forward;
  const Task task = Task::of(params, args.query_segments, args.heads, true);
  const Site site = Site::at(args, task.segment, task.head);
  if (task.first_own >= site.queries) return;
  auto& shared = shared_as<AttentionShared<Shape>>();

  Fragment<Shape::kSlab> d_q{};
  const int keys = site.seen_keys(args, task.first_own + kOwnRows - 1);
  for (int first_key = 0; first_key < keys; first_key += Shape::kStreamed) {
    const auto tile = tile_gradient<Pass::kBackwardByQueries, Shape>(
        params, site, {task.first_own, first_key, task.slab, first_key == 0});
    if (site.warp_is_idle<false>(task.first_own)) continue;
    store_tile(shared.weights, tile.d_logits);
    multiply<false>(d_q, shared.weights, shared.streamed[0]);
  }
  store_window<typename Shape::Element>(
      params.args.d_q, site.window<false, Shape>(params, task.first_own, task.slab), d_q,
      args.scale);
}

template <class Shape>
__global__ void __launch_bounds__(kAttentionThreads, 1)
    key_gradient_kernel(AttentionParams params) {
  using T = typename Shape::Element;
  const AttentionArgs& args = params.args.forward;
  const Task task = Task::of(params, args.key_segments, args.key_heads, false);
  const int group = static_cast<int>(args.heads) / static_cast<int>(args.key_heads);
  Site site = Site::at(args, task.segment, task.head * group);
  if (task.first_own >= site.keys) return;
  auto& shared = shared_as<AttentionShared<Shape>>();

  Fragment<Shape::kSlab> d_k{};
  Fragment<Shape::kSlab> d_v{};
  const int blind_queries = args.causal ? task.first_own - (site.keys - site.queries) : 0;
  const int begin = blind_queries > 0 ? blind_queries : 0;
  for (; site.head < (task.head + 1) * group; ++site.head) {
    for (int first_query = begin; first_query < site.queries; first_query += Shape::kStreamed) {
      const auto tile = tile_gradient<Pass::kBackwardByKeys, Shape>(
          params, site, {task.first_own, first_query, task.slab, first_query == begin});
      if (site.warp_is_idle<true>(task.first_own)) continue;
      store_tile(shared.weights, tile.weights);
      multiply<false>(d_v, shared.weights, shared.streamed[1]);
      store_tile(shared.weights, tile.d_logits);
      multiply<false>(d_k, shared.weights, shared.streamed[0]);
    }
  }
  const Window window = site.window<true, Shape>(params, task.first_own, task.slab);
  store_window<T>(params.args.d_k, window, d_k, args.scale);
  store_window<T>(params.args.d_v, window, d_v, 1);
}

/// A block for each head and pair of tiles, which goes through the segments in order.
template <class Shape>
__global__ void __launch_bounds__(kAttentionThreads, 1)
    bias_gradient_kernel(AttentionParams params) {
  const AttentionArgs& args = params.args.forward;
  const auto queries = static_cast<int>(args.query_segments.longest);
  const auto keys = static_cast<int>(args.key_segments.longest);
  const int key_tiles = (keys + Shape::kStreamed - 1) / Shape::kStreamed;
  const int first_query = static_cast<int>(blockIdx.x) / key_tiles * kOwnRows;
  const int first_key = static_cast<int>(blockIdx.x) % key_tiles * Shape::kStreamed;
  const auto head = static_cast<int>(blockIdx.y);

  Fragment<Shape::kStreamed> d_bias{};
  for (int segment = 0; segment < args.query_segments.count; ++segment) {
    const Site site = Site::at(args, segment, head);
    if (first_query >= site.queries || first_key >= site.keys) continue;
    auto tile = tile_gradient<Pass::kBackwardByQueries, Shape>(params, site,
                                                               {first_query, first_key, 0, true});
    d_bias.each_with(tile.d_logits, [](float& sum, float part, int, int) { sum += part; });
  }
  const Window window{std::int64_t{head} * queries + first_query, queries - first_query, first_key,
                      keys - first_key};
  store_window<float>(params.args.d_bias, window, d_bias, 1);
}

template <class Shape>
AttentionParams params_for(const AttentionBackwardArgs& args, float* deltas) {
  const AttentionArgs& forward = args.forward;
  const std::int64_t head_size = forward.head_size();
  return {args, deltas, static_cast<int>(head_size),
          static_cast<int>(ceil_div(head_size, Shape::kSlab)),
          head_size % kPackWidth<typename Shape::Element> == 0 &&
              rows_are_packs({forward.q, forward.k, forward.v, forward.out, args.d_out})};
}

template <class Shape>
Grid grid_for(std::int64_t blocks, std::int64_t layers = 1) {
  return {blocks, kAttentionThreads, sizeof(AttentionShared<Shape>), layers};
}

/// Calls `use` with the tile sizes for a block that owns queries.
template <class Use>
void with_query_shape(const AttentionArgs& args, Use use) {
  if (args.q.dtype == DType::kFloat32) return use(AttentionShape<float, 64, 32>{});
  if (args.head_size() <= 64) return use(AttentionShape<Bfloat16, 64, 64>{});
  use(AttentionShape<Bfloat16, 128, 32>{});
}

}  // namespace

void attention(const Queue& queue, const AttentionArgs& args) {
  with_query_shape(args, [&]<class Shape>(Shape) {
    const AttentionParams params = params_for<Shape>({args}, nullptr);
    launch(queue, attention_kernel<Shape>,
           grid_for<Shape>(task_count(params, args.query_segments, args.heads)), params);
  });
}

void attention_backward(const Queue& queue, const AttentionBackwardArgs& args) {
  const AttentionArgs& forward = args.forward;
  auto* deltas = static_cast<float*>(queue.scratch(forward.q.rows * forward.heads * sizeof(float)));
  with_query_shape(forward, [&]<class Shape>(Shape) {
    using T = typename Shape::Element;
    const AttentionParams params = params_for<Shape>(args, deltas);
    const std::int64_t tasks = task_count(params, forward.query_segments, forward.heads);
    launch(queue, params.packs ? delta_kernel<T, kPackWidth<T>> : delta_kernel<T, 1>,
           {tasks, kAttentionThreads}, params);
    launch(queue, query_gradient_kernel<Shape>, grid_for<Shape>(tasks), params);
    if (!args.d_bias) return;
    const std::int64_t tiles = ceil_div(forward.query_segments.longest, kOwnRows) *
                               ceil_div(forward.key_segments.longest, Shape::kStreamed);
    launch(queue, bias_gradient_kernel<Shape>, grid_for<Shape>(tiles, forward.heads), params);
  });
  with_type(forward.q.dtype, [&]<class T>(T) {
    // This pass holds two gradients, so larger tiles would not fit in its registers.
    using Shape = AttentionShape<T, 64, 32>;
    const AttentionParams params = params_for<Shape>(args, deltas);
    launch(queue, key_gradient_kernel<Shape>,
           grid_for<Shape>(task_count(params, forward.key_segments, forward.key_heads)), params);
  });
}

}  // namespace troupe::compute::cuda
