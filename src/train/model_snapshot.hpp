// Snapshots of the model state that a forward pass may change.
#pragma once

#include <algorithm>

#include <luge/nn/module.hpp>
#include <luge/ops/math.hpp>

#include "autograd/tensor_internal.hpp"

namespace luge {

/// Restores each module's current training mode at the end of the scope.
class ModeRestorer {
 public:
  explicit ModeRestorer(nn::Module& model) {
    nn::Visitor::walk(model, {.module = [&](const std::string&, nn::Module& module) {
                        modes_.emplace_back(&module, module.is_training());
                      }});
  }
  ModeRestorer(const ModeRestorer&) = delete;
  ~ModeRestorer() {
    for (const auto& [module, was_training] : modes_) module->train(was_training);  // parents before children
  }

 private:
  std::vector<std::pair<nn::Module*, bool>> modes_;
};

/// A copy of a model's buffers, to roll back the forward pass of a step that fails.
class BufferSnapshot {
 public:
  /// Makes the next `capture` list the model's buffers again.
  void invalidate_cache() { is_cache_stale_ = true; }

  /// Copies only the buffers that were modified since the last call.
  void capture(const nn::Module& model) {
    if (std::exchange(is_cache_stale_, false) || has_replaced_buffer()) list_buffers(model);
    for (Entry& entry : entries_) {
      if (entry.is_modified()) entry.copy.assign(entry.buffer);
      entry.version = internal::get_version(entry.buffer);
    }
  }

  /// Throws NonFinite if a buffer was finite at `capture`, and is not now.
  void require_finite(const nn::Module& model, Index step) const {
    const StateDict current = has_replaced_buffer() ? model.buffers() : StateDict{};
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      const Entry& entry = entries_[i];
      const bool is_replaced = i < current.size() && !entry.is_same_buffer(current[i].value);
      if (!is_replaced && !entry.is_modified()) continue;
      if (!all_finite(is_replaced ? current[i].value : entry.buffer) && all_finite(entry.copy)) {
        throw NonFinite(fmt::format(
            "step {}: the buffer \"{}\" is not finite. The weights and buffers are those from before this step", step,
            entry.name));
      }
    }
  }

  /// Also undoes a forward pass that rebound a buffer to a new tensor.
  void restore(nn::Module& model) {
    if (entries_.empty()) return;
    auto entry = entries_.begin();
    nn::Visitor::walk(model, {.buffer = [&](const std::string& path, Tensor& value) {
                        if (entry == entries_.end() || entry->name != path) return;
                        value = entry->buffer;
                        if (entry->is_modified()) value.assign(entry->copy);
                        entry->version = internal::get_version(value);
                        ++entry;
                      }});
  }

 private:
  struct Entry {
    std::string name;
    Tensor buffer, copy;
    std::uint64_t version;  // of `buffer`, when it equaled `copy`

    bool is_modified() const { return internal::get_version(buffer) != version; }
    bool is_same_buffer(const Tensor& x) const {
      return internal::get_bytes(x) == internal::get_bytes(buffer) && x.shape() == buffer.shape();
    }
  };

  // A buffer that only this list still holds has been replaced in the model.
  bool has_replaced_buffer() const {
    return std::ranges::any_of(entries_, internal::is_uniquely_owned, &Entry::buffer);
  }

  void list_buffers(const nn::Module& model) {
    const std::vector<Entry> previous = std::exchange(entries_, {});
    for (const auto& [name, value] : model.buffers()) {
      const std::size_t index = entries_.size();
      if (index < previous.size() && previous[index].name == name && previous[index].is_same_buffer(value)) {
        entries_.push_back(previous[index]);
      } else {
        entries_.push_back({name, value, internal::is_borrowed(value) ? value : internal::make_copy(value),
                            internal::get_version(value)});
      }
    }
  }

  std::vector<Entry> entries_;
  bool is_cache_stale_ = true;
};

}  // namespace luge
