#pragma once

#include <sys/utsname.h>

#include <string>

namespace troupe {

inline std::string host_name() {
  utsname system{};
  uname(&system);
  return system.nodename;
}

}  // namespace troupe
