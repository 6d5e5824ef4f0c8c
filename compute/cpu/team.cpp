#include "compute/cpu/team.h"

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

namespace troupe::compute::cpu {

Team::Team(int threads) : size_(threads), next_(threads) {
  omp_set_dynamic(0);
  omp_set_num_threads(threads);
#ifdef __x86_64__
  // The moments of rarely used weights decay into denormal numbers, which some processors take a
  // hundred times longer over.
#pragma omp parallel
  _mm_setcsr(_mm_getcsr() | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
#endif
}

Matrix Team::scratch(std::size_t bytes, Scratch& memory) const {
  // Whole pages, so that one thread's prefetches stay out of the next one's row.
  const std::int64_t cols = round_up(static_cast<std::int64_t>(bytes), 4096) / 4;
  Matrix rows = Matrix::dense(nullptr, DType::kFloat32, size_, cols);
  rows.data = memory.reserve(rows.bytes());
  return rows;
}

}  // namespace troupe::compute::cpu
