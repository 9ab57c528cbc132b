#pragma once

#include <optional>
#include <string>
#include <vector>

#include <luge/data/dataset.hpp>
#include <luge/io/table.hpp>

namespace luge::data {

enum class Task : std::uint8_t { classification, regression };

/// Columns are specified by name or by 0-based index. A negative index counts from the end.
struct EncoderOptions {
  std::string target;
  std::optional<Task> task{};         ///< By default, see `guess_task`.
  std::vector<std::string> ignore{};  ///< Columns to exclude.
  std::vector<std::string> keep{};    ///< Columns to use though they look like identifiers, dates or free text.
  /// Whether categories and labels that differ only in letter case are merged. By default words such as "Yes" and
  /// "YES" are merged with a note, and codes such as "a" and "A" are an error.
  std::optional<bool> merge_case{};
};

/// Returns classification if `target` is text, or integers that recur as class indices do.
Task guess_task(const io::Column& target);

/// The encoded rows of a table. Batches are float32 `[n, features]`, with int64 labels `[n]` or standardized float32
/// targets `[n, 1]`.
class EncodedTable final : public Dataset {
 public:
  Index size() const override { return cells_.size(0); }
  Batch batch(std::span<const Index> rows) const override;
  const std::vector<std::string>& class_names() const override { return class_names_; }

  /// Undefined if only the inputs were encoded.
  const Tensor& targets() const { return targets_; }
  /// Messages for the user, such as about categories unseen in training.
  const std::vector<std::string>& notes() const { return notes_; }

 private:
  friend class TableEncoder;
  EncodedTable() = default;

  Tensor cells_;                        // `[rows, columns]`; categories are one-hot encoded per batch, to save memory
  std::vector<Index> category_counts_;  // per column; 0 for a numeric one
  Tensor targets_;
  std::vector<std::string> class_names_;
  std::vector<std::string> notes_;
};

/// Encodes tables as tensors, with statistics fitted on the training rows only. Numbers are standardized, and missing
/// ones are imputed with the mean. Categories are one-hot, and an unseen one is all zeros. A category or label with no
/// exact match in training is matched across letter case, Unicode form and a trailing period.
class TableEncoder {
 public:
  /// The fitted encoding of one column.
  struct Field {
    enum class Role : std::uint8_t { input, target, left_out };

    std::string name;
    Role role = Role::input;
    bool is_text = false;
    double mean = 0;
    double deviation = 0;  ///< 0 for a constant column, which is always encoded as 0.
    /// The categories of an input, or the labels of a target. The empty string denotes a missing cell.
    std::vector<std::string> categories{};

    /// The size of one standardized unit in the column's original units.
    double scale() const { return deviation > 0 ? deviation : 1; }
  };

  /// Fits the encoder on `rows` of `table`.
  TableEncoder(const io::Table& table, std::span<const Index> rows, const EncoderOptions& options);

  /// Serializes the encoder, for example for the metadata of the model's file.
  std::string to_json() const;
  static TableEncoder from_json(std::string_view text);

  /// Encodes inputs and targets. Columns are matched by name, or by index in a table with no header. Rows with no
  /// target are excluded, and a label unseen in training is an error.
  EncodedTable samples(const io::Table& table, std::span<const Index> rows) const;
  /// Encodes the inputs of every row, for prediction. The table need not have the target.
  EncodedTable inputs(const io::Table& table) const;
  /// The same for a whole file, whose columns are read as the types that they had in training.
  EncodedTable samples(const Path& path, const io::TableOptions& options = {}) const {
    return encode_file(path, options, true);
  }
  EncodedTable inputs(const Path& path, const io::TableOptions& options = {}) const {
    return encode_file(path, options, false);
  }

  /// The name of the most probable label for each row of logits.
  std::vector<std::string> labels(const Tensor& outputs) const;
  /// The outputs of a regression in the target's original units.
  std::vector<double> values(const Tensor& outputs) const;

  Task task() const { return target().categories.empty() ? Task::regression : Task::classification; }
  /// The sizes of a model's input and output.
  Index features() const;
  Index outputs() const { return task() == Task::regression ? 1 : std::ssize(target().categories); }
  const std::vector<Field>& fields() const { return fields_; }
  const Field& target() const;
  /// Messages on which columns were excluded and why, and which are categorical. Not serialized.
  const std::vector<std::string>& notes() const { return notes_; }

 private:
  TableEncoder() = default;

  /// Returns the index of the table's column for each field, or -1 for an unused field.
  std::vector<Index> match_columns(const io::Table& table, bool with_target) const;
  EncodedTable encode_file(const Path& path, io::TableOptions options, bool with_target) const;
  EncodedTable encode(const io::Table& table, std::span<const Index> rows, bool with_target) const;

  std::vector<Field> fields_;
  bool has_header_ = false;
  std::vector<std::string> missing_markers_;
  std::vector<std::string> notes_;
};

}  // namespace luge::data
