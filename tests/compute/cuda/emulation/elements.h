#pragma once

#include <cstdint>

#include "core/bfloat16.h"

namespace troupe::emulation {

/// Floats or bf16 values in device memory.
struct Elements {
  void* data = nullptr;
  bool is_bf16 = false;

  [[nodiscard]] std::size_t element_bytes() const { return is_bf16 ? 2 : 4; }

  [[nodiscard]] float get(std::int64_t index) const {
    return is_bf16 ? static_cast<Bfloat16*>(data)[index].to_float()
                   : static_cast<float*>(data)[index];
  }

  void set(std::int64_t index, float value) const {
    if (is_bf16) {
      static_cast<Bfloat16*>(data)[index] = Bfloat16::from(value);
    } else {
      static_cast<float*>(data)[index] = value;
    }
  }
};

inline bool is_aligned(const void* pointer, std::uint64_t bytes) {
  return reinterpret_cast<std::uintptr_t>(pointer) % bytes == 0;
}

}  // namespace troupe::emulation
