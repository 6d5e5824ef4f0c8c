#pragma once

/// Builds a function of plain loops for each instruction set, to be chosen at run time.
#ifdef __x86_64__
#define TROUPE_FOR_EACH_ISA [[gnu::target_clones("avx512f", "avx2", "default")]]
#else
#define TROUPE_FOR_EACH_ISA
#endif
