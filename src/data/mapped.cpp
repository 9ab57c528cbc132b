#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include <luge/data/mapped.hpp>

#include "autograd/tensor_internal.hpp"
#include "io/input.hpp"
#include "io/npy_format.hpp"

namespace luge::data {
namespace {

io::NpyHeader read_checked_header(const io::ByteSource& file) {
  require(!file.compressed, "a gzipped file cannot be memory-mapped; decompress it first");
  const io::NpyHeader header = io::read_npy_header(file);
  require(header.shape.rank() > 0, "the array needs a first axis that indexes the samples, got a scalar");
  const Index expected_bytes = header.data_offset + checked_bytes(header.shape, header.type.item_size);
  require(file.size_bound >= expected_bytes, "the file is truncated: it is too small for shape {}", header.shape);
  require(file.size_bound == expected_bytes, "the file holds more than the {} bytes that shape {} requires",
          expected_bytes, header.shape);
  return header;
}

}  // namespace

class MappedArray {
 public:
  explicit MappedArray(const Path& path)
      : path_(path),
        header_(io::read_stream(path, read_checked_header)),
        row_size_(header_.shape.product(1, header_.shape.rank())),
        mapped_bytes_(header_.data_offset + header_.shape.numel() * header_.type.item_size),
        file_(std::fopen(path.c_str(), "rbe"), std::fclose),
        mapping_(static_cast<std::byte*>(
            file_ ? mmap(nullptr, mapped_bytes_, PROT_READ, MAP_SHARED, fileno(file_.get()), 0) : MAP_FAILED)) {
    require(mapping_ != MAP_FAILED, "{}: cannot memory-map the file: {}", path.string(), std::strerror(errno));
    // By default the kernel would read ahead far beyond each shuffled row.
    if (!header_.fortran_order) madvise(mapping_, mapped_bytes_, MADV_RANDOM);
  }
  MappedArray(const MappedArray&) = delete;
  ~MappedArray() { munmap(mapping_, mapped_bytes_); }

  const Shape& shape() const { return header_.shape; }

  Tensor read_rows(std::span<const Index> rows) const {
    return io::add_path_context(path_, [&] {
      for (const Index row : rows)
        require(row >= 0 && row < shape()[0], "row {} is out of range [0, {})", row, shape()[0]);
      // Accessing a page past the end of the file would raise SIGBUS.
      struct stat file_status{};
      require(fstat(fileno(file_.get()), &file_status) == 0 && file_status.st_size >= mapped_bytes_,
              "the file has shrunk since it was opened");
      return header_.fortran_order ? read_strided_rows(rows) : read_contiguous_rows(rows);
    });
  }

 private:
  Index get_byte_offset(Index element) const { return header_.data_offset + element * header_.type.item_size; }

  // Requests the pages of all `rows` at once, to avoid one page fault after another.
  void prefetch_rows(std::span<const Index> rows) const {
    static const Index page_bytes = sysconf(_SC_PAGESIZE);
    for (auto first = rows.begin(); first != rows.end();) {
      auto last = std::adjacent_find(first, rows.end(), [](Index a, Index b) { return b != a + 1; });
      if (last == rows.end()) --last;
      const Index begin = get_byte_offset(*first * row_size_) / page_bytes * page_bytes;
      madvise(mapping_ + begin, get_byte_offset((*last + 1) * row_size_) - begin, MADV_WILLNEED);
      first = last + 1;
    }
  }

  Tensor read_contiguous_rows(std::span<const Index> rows) const {
    prefetch_rows(rows);
    Tensor result = Tensor::empty(shape().with(0, std::ssize(rows)), header_.type.dtype());
    std::byte* destination = internal::get_bytes(result);
    for (const Index row : rows) {
      io::decode_elements(mapping_ + get_byte_offset(row * row_size_), header_.type, row_size_, destination);
      destination += row_size_ * size_of(result.dtype());
    }
    return result;
  }

  Tensor read_strided_rows(std::span<const Index> rows) const {
    const Index bytes = header_.type.item_size;
    const Scratch<std::byte> staging_buffer(rows.size() * row_size_ * bytes + 1);
    std::byte* destination = staging_buffer.data();
    for (Index element = 0; element < row_size_; ++element) {
      for (const Index row : rows)
        destination = std::copy_n(mapping_ + get_byte_offset(element * shape()[0] + row), bytes, destination);
    }
    Tensor result =
        Tensor::empty(shape().with(0, std::ssize(rows)), header_.type.dtype(), io::make_fortran_order(shape().rank()));
    io::decode_elements(staging_buffer.data(), header_.type, result.numel(), internal::get_bytes(result));
    return internal::ensure_layout(result);
  }

  Path path_;
  io::NpyHeader header_;
  Index row_size_;
  Index mapped_bytes_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::byte* mapping_;
};

MappedNpy::MappedNpy(const Path& inputs, const Path& targets, DType dtype)
    : inputs_(std::make_shared<MappedArray>(inputs)), dtype_(dtype) {
  if (targets.empty()) return;
  targets_ = std::make_shared<MappedArray>(targets);
  require(targets_->shape()[0] == size(), "{} has shape {} and {} has shape {}: they differ in their number of samples",
          inputs.string(), inputs_->shape(), targets.string(), targets_->shape());
}

Index MappedNpy::size() const { return inputs_->shape()[0]; }

Batch MappedNpy::batch(std::span<const Index> rows) const {
  Batch samples{internal::convert_dtype(inputs_->read_rows(rows), dtype_)};
  if (targets_ == nullptr) return samples;
  const Tensor targets = targets_->read_rows(rows);
  samples.target = internal::convert_dtype(targets, !is_floating(targets.dtype()) ? i64
                                                    : is_floating(dtype_)         ? dtype_
                                                                                  : f32);
  return samples;
}

}  // namespace luge::data
