// What the attention kernels share. A block owns 64 queries, or 64 keys, of one segment and head,
// and streams the other side past them a tile at a time, so the scores never reach device memory.
// Heads wider than a tile are cut into slabs: a block sums its scores over all of them, and writes
// the outputs of one.
#pragma once

#include "compute/cuda/kernels/tile_products.cuh"

namespace troupe::compute::cuda {

constexpr int kAttentionThreads = 4 * kWarp;
constexpr int kOwnRows = 4 * kWarpRows;

/// Tile sizes. They keep a block within the 99 KiB of shared memory that every supported GPU has.
template <class T, int Slab, int Streamed>
struct AttentionShape {
  using Element = T;
  static constexpr int kSlab = Slab;
  static constexpr int kStreamed = Streamed;
};

struct AttentionParams {
  /// Forward fills in only its own part.
  AttentionBackwardArgs args;
  /// For backward: each query's out . d_out, laid out as the stats are.
  float* deltas;
  int head_size;
  int slabs;
  /// Whether every head of every input is whole, aligned packs.
  bool packs;
};

/// One segment and query head.
struct Site {
  std::int64_t first_query;
  std::int64_t first_key;
  int queries;
  int keys;
  int head;
  int key_head;

  __device__ __forceinline__ static Site at(const AttentionArgs& args, int segment, int head) {
    const std::int32_t* query_offsets = args.query_segments.offsets + segment;
    const std::int32_t* key_offsets = args.key_segments.offsets + segment;
    return {query_offsets[0],
            key_offsets[0],
            query_offsets[1] - query_offsets[0],
            key_offsets[1] - key_offsets[0],
            head,
            head / (static_cast<int>(args.heads) / static_cast<int>(args.key_heads))};
  }

  [[nodiscard]] __device__ __forceinline__ std::int64_t stat(const AttentionArgs& args,
                                                             int query) const {
    return first_query * args.heads + std::int64_t{head} * queries + query;
  }

  /// The number of keys that `query` sees, or less than 0.
  [[nodiscard]] __device__ __forceinline__ int seen_keys(const AttentionArgs& args,
                                                         int query) const {
    return args.causal ? smaller(keys, keys - queries + query + 1) : keys;
  }

  /// Whether this warp's queries, or keys, in a block's tile from `first` on all lie past the end.
  /// It then only helps to load tiles, as most warps do for short sequences and in generation.
  template <bool Keys>
  [[nodiscard]] __device__ __forceinline__ bool warp_is_idle(int first) const {
    return first + warp() * kWarpRows >= (Keys ? keys : queries);
  }

  /// A slab of the queries from `first` on, or of the keys.
  template <bool Keys, class Shape>
  [[nodiscard]] __device__ __forceinline__ Window window(const AttentionParams& params, int first,
                                                         int slab) const {
    const int col = slab * Shape::kSlab;
    return {(Keys ? first_key : first_query) + first, (Keys ? keys : queries) - first,
            (Keys ? key_head : head) * params.head_size + col, params.head_size - col};
  }
};

struct QueryFacts {
  RandomKey dropout_key;
  float log_sum;
  float delta;
};

template <class Shape>
struct AttentionShared {
  using T = typename Shape::Element;

  /// Of queries: q and d_out. Of keys: k and v.
  Tile<T, kOwnRows, Shape::kSlab> own[2];
  Tile<T, Shape::kStreamed, Shape::kSlab> streamed[2];
  Tile<T, kOwnRows, Shape::kStreamed> weights;
  /// Of the tile's queries, on whichever side they are.
  QueryFacts facts[kOwnRows];
};

enum class Pass : std::uint8_t { kForward, kBackwardByQueries, kBackwardByKeys };

/// Where the two tiles start within their segment.
struct TilePlace {
  int first_own;
  int first_streamed;
  /// The slab to leave in shared memory.
  int slab;
  /// Whether the own tiles differ from the last call's.
  bool own_is_new;
};

template <bool Keys, bool Both, class Shape, class Tiles>
__device__ __forceinline__ void load_side(Tiles& tiles, const AttentionParams& params,
                                          const Site& site, int first, int slab) {
  const AttentionArgs& args = params.args.forward;
  const Window window = site.window<Keys, Shape>(params, first, slab);
  load_tile(tiles[0], Keys ? args.k : args.q, window, params.packs);
  if constexpr (Both) load_tile(tiles[1], Keys ? args.v : params.args.d_out, window, params.packs);
}

template <Pass ThePass>
__device__ __forceinline__ QueryFacts facts_of(const AttentionParams& params, const Site& site,
                                               int query) {
  const AttentionArgs& args = params.args.forward;
  QueryFacts facts{};
  if (query >= site.queries) return facts;
  if (args.dropout.active()) {
    facts.dropout_key = args.dropout.row_key(site.first_query + query).fork(site.head);
  }
  if constexpr (ThePass != Pass::kForward) {
    facts.log_sum = args.stats[site.stat(args, query)];
    facts.delta = params.deltas[site.stat(args, query)];
  }
  return facts;
}

/// Loads the tiles, and adds q . k to `scores` and, in backward, d_out . v to `d_weights`.
template <Pass ThePass, class Shape>
__device__ __forceinline__ void multiply_tiles(const AttentionParams& params, const Site& site,
                                               const TilePlace& place,
                                               Fragment<Shape::kStreamed>& scores,
                                               Fragment<Shape::kStreamed>& d_weights) {
  constexpr bool kByKeys = ThePass == Pass::kBackwardByKeys;
  constexpr bool kBackward = ThePass != Pass::kForward;
  auto& shared = shared_as<AttentionShared<Shape>>();
  TROUPE_NO_UNROLL
  for (int step = 1; step <= params.slabs; ++step) {
    const int slab = place.slab + step - (place.slab + step < params.slabs ? 0 : params.slabs);
    __syncthreads();
    if (place.own_is_new || params.slabs > 1) {
      load_side<kByKeys, kBackward, Shape>(shared.own, params, site, place.first_own, slab);
    }
    load_side<!kByKeys, true, Shape>(shared.streamed, params, site, place.first_streamed, slab);
    if (threadIdx.x < kOwnRows && (kByKeys || place.own_is_new)) {
      const int first_query = kByKeys ? place.first_streamed : place.first_own;
      shared.facts[threadIdx.x] = facts_of<ThePass>(params, site, first_query + threadIdx.x);
    }
    finish_copies();
    __syncthreads();
    if (site.warp_is_idle<kByKeys>(place.first_own)) continue;
    multiply<true>(scores, shared.own[0], shared.streamed[0]);
    if constexpr (kBackward) multiply<true>(d_weights, shared.own[1], shared.streamed[1]);
  }
}

/// What enters the softmax: minus infinity for a key that the query does not see.
template <class T>
__device__ __forceinline__ float logit(const AttentionArgs& args, const Site& site, int query,
                                       int key, float score) {
  if (query >= site.queries || key >= site.seen_keys(args, query)) return -INFINITY;
  if (args.bias.data == nullptr) return score * args.scale;
  const std::int64_t row = site.head * args.query_segments.longest + query;
  return score * args.scale + load_one(element<T>(args.bias, row, key));
}

/// Dropout's factor for each weight.
struct Keep {
  bool active;
  std::uint32_t threshold;
  float scale;

  __device__ __forceinline__ static Keep of(const Dropout& dropout) {
    return {dropout.active(), dropout.threshold(), dropout.kept_scale()};
  }

  __device__ __forceinline__ float operator()(const QueryFacts& facts, int key) const {
    if (!active) return 1;
    return facts.dropout_key.bits(static_cast<std::uint32_t>(key)) >= threshold ? scale : 0;
  }
};

}  // namespace troupe::compute::cuda
