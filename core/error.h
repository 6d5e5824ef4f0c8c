// The kinds of failure that callers tell apart. Every message names its cause and is fit to show.
#pragma once

#include <stdexcept>
#include <string>
#include <system_error>

namespace troupe {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Settings, arguments or data that the user has to change. Trying again cannot help.
class InputError : public Error {
 public:
  using Error::Error;
};

/// Stored bytes that are proven wrong: a failed checksum, a cut file, an impossible field.
class DamageError : public Error {
 public:
  using Error::Error;
};

/// An accelerator, its libraries or a collective failed.
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// The operating system refused. It says nothing about the state of the stored bytes.
class IoError : public Error {
 public:
  /// `action` reads like "cannot open out/config.toml"; the reason is appended.
  IoError(const std::string& action, std::error_code code);

  [[nodiscard]] std::error_code code() const { return code_; }

 private:
  std::error_code code_;
};

}  // namespace troupe
