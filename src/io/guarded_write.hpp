// Writes that verify, under the lock that every writer of a path takes, that the file there may be replaced.
#pragma once

#include <limits>
#include <memory>
#include <optional>

#include <luge/core/function_ref.hpp>
#include <luge/io/safetensors.hpp>

namespace luge::io {

/// Runs under the lock, with the new contents complete in `temporary_path`. It throws to cancel the write.
using WriteGuard = FunctionRef<void(const Path& temporary_path)>;

void write_file(const Path& path, std::span<const std::string_view> chunks, WriteGuard guard);
void write_safetensors(const Path& path, const Safetensors& contents, WriteGuard guard);
/// `save`, for a model's `state_dict`.
void write_weights(const StateDict& weights, const Path& path, std::map<std::string, std::string> metadata,
                   WriteGuard guard);

/// Runs `action` under the lock.
void run_with_write_lock(const Path& path, FunctionRef<void()> action);

/// A hash of the file's size and of its last `byte_count` bytes, or nullopt if there is no file. Never negative.
std::optional<Index> read_checksum(const Path& path, Index byte_count = std::numeric_limits<Index>::max());

/// Empty unless `path` is a safetensors file.
std::map<std::string, std::string> read_metadata(const Path& path);

/// Throws NonFinite if `tensors` hold an infinity or NaN that the file at `path` does not. A mask of -inf is in both.
void require_no_new_non_finite(const Path& path, const StateDict& tensors);

/// Alive while this thread's Trainer holds the weights of a later stage than the one that the program has reached,
/// because the checkpoint of that stage is unavailable. The program has already saved that stage's weights.
/// Points to the checkpoint's canonical path.
inline thread_local std::weak_ptr<const Path> skipped_stage;

/// Whether a writer of weights must leave `path` unchanged because of `skipped_stage`. If so, prints the reason.
bool is_saved_by_skipped_stage(const Path& path);

}  // namespace luge::io
