// Messages in protobuf's text format.
#pragma once

#include <google/protobuf/stubs/logging.h>
#include <google/protobuf/text_format.h>

#include <string>

namespace troupe::checkpoint {

inline std::string to_text(const google::protobuf::Message& message) {
  std::string text;
  google::protobuf::TextFormat::PrintToString(message, &text);
  return text;
}

/// Skips fields that it does not know, fails where they nest too deeply for the stack, and prints
/// nothing.
inline bool parse_text(const std::string& text, google::protobuf::Message& message) {
  const google::protobuf::LogSilencer quiet;
  google::protobuf::TextFormat::Parser parser;
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(64);
  return parser.ParseFromString(text, &message);
}

}  // namespace troupe::checkpoint
