#include "launcher/job_environment.h"

#include <charconv>
#include <cstdlib>
#include <string_view>

namespace troupe::launcher {
namespace {

std::optional<int> number_in(const char* variable) {
  const char* value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): read at start-up.
  if (value == nullptr) return std::nullopt;
  const std::string_view text = value;
  int number = 0;
  if (std::from_chars(text.begin(), text.end(), number).ec != std::errc{}) return std::nullopt;
  return number;
}

}  // namespace

std::optional<int> launched_rank() {
  for (const char* variable : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"}) {
    if (const auto rank = number_in(variable)) return rank;
  }
  return std::nullopt;
}

bool launched_on_one_host() {
  const auto size = number_in("OMPI_COMM_WORLD_SIZE");
  return size && size == number_in("OMPI_COMM_WORLD_LOCAL_SIZE");
}

}  // namespace troupe::launcher
