// The tables that have a row per token id.
#pragma once

#include <string>

#include "compute/models/model.h"
#include "compute/ops/ops.h"

namespace troupe::compute {

/// The group "embedding" with the table "tokens", and an output layer that is that table if
/// `config.tied` and otherwise a group of its own.
class Vocabulary {
 public:
  Vocabulary(const ModelConfig& config, ParameterLayout& layout, const Initializer& initializer);

  /// Declares the output layer. Call it once, after the model's other groups.
  OutputLayer add_output(ParameterLayout& layout, const Initializer& initializer) const;

  [[nodiscard]] ParameterGroup& group() const { return group_; }
  [[nodiscard]] const Parameter& tokens() const { return tokens_; }
  Tensor embed(Tape& tape, const Indices& ids) const;

 private:
  ParameterGroup& group_;
  const Parameter& tokens_;
};

/// Tensor2Tensor's tables: lookups are multiplied by the square root of the width, id 0 gives
/// zeros, and untied targets have a table of their own.
class PairVocabulary {
 public:
  PairVocabulary(const ModelConfig& config, ParameterLayout& layout);

  OutputLayer add_output(ParameterLayout& layout) const;

  Tensor embed_source(Tape& tape, const Indices& ids) const;
  Tensor embed_target(Tape& tape, const Indices& ids) const;

 private:
  Tensor embed(Tape& tape, const Parameter& table, const Indices& ids) const;

  Vocabulary sources_;
  const Parameter& targets_;
};

}  // namespace troupe::compute
