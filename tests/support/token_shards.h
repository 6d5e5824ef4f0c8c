#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace troupe {

/// The bytes of an llm.c shard: GPT-2's kind for 16-bit tokens, Llama 3's for 32-bit ones.
template <class Token>
std::string token_shard(const std::vector<Token>& tokens) {
  std::vector<std::uint32_t> header(256);
  header[0] = sizeof(Token) == 2 ? 20240520 : 20240801;
  header[1] = sizeof(Token) == 2 ? 1 : 7;
  header[2] = static_cast<std::uint32_t>(tokens.size());
  return std::string(reinterpret_cast<const char*>(header.data()), 1024) +
         std::string(reinterpret_cast<const char*>(tokens.data()), tokens.size() * sizeof(Token));
}

}  // namespace troupe
