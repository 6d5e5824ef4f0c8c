#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/compute/op_fixture.h"

namespace troupe::compute::testing {
namespace {

using std::int64_t;

struct Case {
  std::vector<std::int32_t> query_lengths;
  /// Empty means the queries'.
  std::vector<std::int32_t> key_lengths;
  int64_t heads = 2;
  int64_t key_heads = 2;
  int64_t head_size = 7;
  bool causal = true;
  bool bias = false;
  float dropout = 0;
  float scale = 0.6F;
};

struct Operands {
  HostMatrix q, k, v, out, bias;
};

class AttentionTest : public OpTest {
 protected:
  void check(Case c) {
    if (c.key_lengths.empty()) c.key_lengths = c.query_lengths;
    const auto query_offsets = offsets_of(c.query_lengths);
    const auto key_offsets = offsets_of(c.key_lengths);
    const int64_t queries = query_offsets.back();
    const int64_t keys = key_offsets.back();
    const int64_t width = c.heads * c.head_size;
    const int64_t key_width = c.key_heads * c.head_size;
    const Segments query_segments{to_device(query_offsets), std::ssize(c.query_lengths),
                                  std::ranges::max(c.query_lengths)};
    const Segments key_segments{to_device(key_offsets), std::ssize(c.key_lengths),
                                std::ranges::max(c.key_lengths)};
    const int64_t bias_rows = c.heads * query_segments.longest;

    // The rows have gaps, as they do within a fused projection.
    const AttentionArgs args{random(queries, width, type(), 2 * key_width),
                             random(keys, key_width, type(), width),
                             random(keys, key_width, type(), width),
                             query_segments,
                             key_segments,
                             c.heads,
                             c.key_heads,
                             c.scale,
                             c.causal,
                             c.bias ? random(bias_rows, key_segments.longest) : Matrix{},
                             make_dropout(c.dropout),
                             garbage(queries, width),
                             garbage(queries, c.heads, DType::kFloat32).as<float>()};
    const AttentionBackwardArgs backward{
        args,
        random(queries, width),
        garbage(queries, width, type(), 2 * key_width),
        garbage(keys, key_width, type(), width),
        garbage(keys, key_width, type(), width),
        c.bias ? garbage(bias_rows, key_segments.longest, DType::kFloat32) : Matrix{}};
    backend().attention(args);
    backend().attention_backward(backward);

    const HostMatrix no_bias(bias_rows, key_segments.longest);
    Operands values{to_host(args.q),
                    to_host(args.k),
                    to_host(args.v),
                    {queries, width},
                    c.bias ? to_host(args.bias) : no_bias};
    Operands gradients{
        {queries, width}, {keys, key_width}, {keys, key_width}, to_host(backward.d_out), no_bias};
    for (std::size_t s = 0; s < c.query_lengths.size(); ++s) {
      for (int64_t head = 0; head < c.heads; ++head) {
        for (int64_t i = 0; i < c.query_lengths[s]; ++i) {
          const int64_t seen = c.key_lengths[s] - (c.causal ? c.query_lengths[s] - 1 - i : 0);
          attend(
              c,
              {query_offsets[s] + i, head, head * query_segments.longest + i, key_offsets[s], seen},
              values, gradients);
        }
      }
    }
    // Probabilities and their gradients are rounded on the way, as well as the results.
    EXPECT_TRUE(matches(args.out, values.out, 2));
    EXPECT_TRUE(matches(backward.d_q, gradients.q, 4));
    EXPECT_TRUE(matches(backward.d_k, gradients.k, 4));
    EXPECT_TRUE(matches(backward.d_v, gradients.v, 4));
    if (c.bias) {
      EXPECT_TRUE(matches(to_device(to_host(backward.d_bias)), gradients.bias, 4));
    }
  }

 private:
  struct Query {
    int64_t row, head, bias_row, first_key, keys;
  };

  static std::vector<std::int32_t> offsets_of(const std::vector<std::int32_t>& lengths) {
    std::vector<std::int32_t> offsets(lengths.size() + 1);
    std::partial_sum(lengths.begin(), lengths.end(), offsets.begin() + 1);
    return offsets;
  }

  void attend(const Case& c, const Query& query, Operands& x, Operands& d) const {
    if (query.keys <= 0) return;
    const int64_t q = query.head * c.head_size;
    const int64_t k = query.head / (c.heads / c.key_heads) * c.head_size;
    const auto dot = [&](const HostMatrix& by_query, const HostMatrix& by_key, int64_t j) {
      const double* first = &by_query.values[query.row * by_query.cols + q];
      return std::inner_product(first, first + c.head_size,
                                &by_key.values[(query.first_key + j) * by_key.cols + k], 0.0);
    };
    std::vector<double> p(query.keys);
    std::vector<double> d_p(query.keys);
    const auto kept = [&](int64_t j) {
      return dropout_factor(c.dropout, query.row, j, query.head);
    };
    for (int64_t j = 0; j < query.keys; ++j) {
      p[j] = std::exp(c.scale * dot(x.q, x.k, j) + x.bias(query.bias_row, j));
      d_p[j] = kept(j) * dot(d.out, x.v, j);
    }
    const double total = std::accumulate(p.begin(), p.end(), 0.0);
    const double mean_d_p = std::inner_product(p.begin(), p.end(), d_p.begin(), 0.0) / total;
    for (int64_t j = 0; j < query.keys; ++j) {
      const double weight = p[j] / total * kept(j);
      const double d_score = p[j] / total * (d_p[j] - mean_d_p);
      const int64_t key = query.first_key + j;
      d.bias(query.bias_row, j) += d_score;
      for (int64_t i = 0; i < c.head_size; ++i) {
        x.out(query.row, q + i) += weight * x.v(key, k + i);
        d.v(key, k + i) += weight * d.out(query.row, q + i);
        d.q(query.row, q + i) += c.scale * d_score * x.k(key, k + i);
        d.k(key, k + i) += c.scale * d_score * x.q(query.row, q + i);
      }
    }
  }
};

TEST_P(AttentionTest, EqualSegmentsOfCommonHeadSizes) {
  check({.query_lengths = {64, 64}, .head_size = 32});
  check({.query_lengths = {80}, .heads = 1, .key_heads = 1, .head_size = 64});
}

TEST_P(AttentionTest, RaggedAndEmptySegments) {
  check({.query_lengths = {13, 0, 1, 37, 0}, .heads = 3, .key_heads = 3});
  check({.query_lengths = {5, 41}, .head_size = 16});
}

TEST_P(AttentionTest, LongerThanSeveralBlocks) {
  check({.query_lengths = {149}, .heads = 1, .key_heads = 1, .head_size = 9});
  check({.query_lengths = {133}, .heads = 1, .key_heads = 1, .head_size = 5, .causal = false});
}

// A CPU shares such a key head's queries among its threads.
TEST_P(AttentionTest, ManyQueriesOfOneKeyHead) {
  check({.query_lengths = {70, 0, 0, 9}, .heads = 4, .key_heads = 1, .head_size = 3});
}

TEST_P(AttentionTest, OddAndWideHeads) {
  check({.query_lengths = {9, 4}, .head_size = 1});
  check({.query_lengths = {11}, .head_size = 83, .scale = 0.2F});
}

TEST_P(AttentionTest, GroupedKeyHeads) {
  check({.query_lengths = {19, 6}, .heads = 6, .key_heads = 2});
  check({.query_lengths = {24, 24}, .heads = 3, .key_heads = 1, .head_size = 16});
}

TEST_P(AttentionTest, OtherKeyLengthsAndQueriesThatSeeNoKey) {
  for (const bool causal : {false, true}) {
    check({.query_lengths = {3, 9, 4, 0}, .key_lengths = {71, 5, 0, 2}, .causal = causal});
    check({.query_lengths = {8, 8}, .key_lengths = {24, 24}, .head_size = 16, .causal = causal});
  }
}

TEST_P(AttentionTest, AFewQueriesOfManyKeysAsInGeneration) {
  check({.query_lengths = {1}, .key_lengths = {37}, .heads = 4, .head_size = 64, .scale = 0.2F});
  check({.query_lengths = {1, 0, 1}, .key_lengths = {19, 30, 2}, .heads = 10, .head_size = 35});
  for (const bool causal : {false, true}) {
    check({.query_lengths = {3, 2, 1}, .key_lengths = {18, 1, 0}, .causal = causal, .bias = true});
  }
}

TEST_P(AttentionTest, BiasWithItsGradient) {
  check({.query_lengths = {35, 12, 20}, .key_lengths = {9, 67, 30}, .causal = false, .bias = true});
  check({.query_lengths = {17, 17}, .heads = 4, .bias = true, .scale = 1});
}

// An odd head size, because cuDNN draws a mask of its own for the sizes that it takes.
TEST_P(AttentionTest, Dropout) { check({.query_lengths = {70, 11}, .heads = 4, .dropout = 0.25F}); }

TROUPE_TEST_BOTH_TYPES(AttentionTest);

}  // namespace
}  // namespace troupe::compute::testing
