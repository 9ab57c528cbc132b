#include "io/input.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

namespace luge::io {
namespace {

constexpr std::array<Bytef, 2> gzip_magic{0x1F, 0x8B};

}  // namespace

std::string_view describe_file_type(const void* start, std::size_t size) {
  std::string_view text(static_cast<const char*>(start), size);
  const auto starts_with = [&](std::initializer_list<std::string_view> signatures) {
    return std::ranges::any_of(signatures, [&](std::string_view signature) { return text.starts_with(signature); });
  };
  if (starts_with({"PK\3\4"})) return "; it is a zip archive, such as a workbook or an .npz file";
  if (starts_with({"\xD0\xCF\x11\xE0"})) return "; it looks like an Excel workbook";
  if (starts_with({"version https://git-lfs"})) return "; it is a Git LFS pointer";
  if (starts_with({"\x1F\x8B"})) return "; it is gzip data";
  if (starts_with({"BZh91AY", "\xFD\x37zXZ", "\x28\xB5\x2F\xFD", "7z\xBC\xAF"}))
    return "; it is compressed with bzip2, xz, zstd or 7z. Decompress it first";
  if (starts_with({"PAR1\x15"})) return "; it is a Parquet file";
  if (starts_with({std::string_view("ARROW1\0", 7)})) return "; it is an Arrow or Feather file";
  if (starts_with({"\x89HDF"})) return "; it is an HDF5 file";
  if (starts_with({"\x93NUMPY"})) return "; it is a NumPy .npy file";
  if (starts_with({"SQLite format 3"})) return "; it is an SQLite database";
  if (text.size() > 262 && text.substr(257, 5) == "ustar" && text.substr(0, 257).contains('\0'))
    return "; it is a tar archive. Extract it first";
  text.remove_prefix(std::min(text.find_first_not_of(" \r\n"), text.size()));
  return starts_with({"<!", "<htm", "<HTM", "<?xm"}) ? "; it looks like a web page" : "";
}

Index file_size(const Path& path) {
  std::error_code error;
  const auto size = std::filesystem::file_size(path, error);
  require(error != std::errc::not_supported,
          "{}: cannot read it: it is a pipe or a device. Save its contents to a regular file first", path.string());
  require(!error, "{}: cannot read it: {}", path.string(), error.message());
  return static_cast<Index>(size);
}

InputFile::InputFile(const Path& path)
    : path_(path), size_bound_(io::file_size(path)), file_(std::fopen(path.c_str(), "rbe"), std::fclose) {
  require(file_ != nullptr, "{}: cannot read it: {}", path.string(), std::strerror(errno));
  std::array<Bytef, 2> magic{};
  is_gzipped_ = read_raw(magic.data(), 2) == 2 && magic == gzip_magic;
  require(std::fseek(file_.get(), 0, SEEK_SET) == 0, "{}: cannot read it: {}", path.string(), std::strerror(errno));
  if (!is_gzipped_) return;
  size_bound_ *= max_deflate_ratio;
  buffer_.resize(1 << 17);
  constexpr int gzip_wrapper = 16;
  require(inflateInit2(&stream_, MAX_WBITS + gzip_wrapper) == Z_OK, "{}: out of memory", path.string());
}

Index InputFile::read_raw(void* destination, Index count) {
  const auto bytes_read = static_cast<Index>(std::fread(destination, 1, count, file_.get()));
  if (std::ferror(file_.get()) != 0) fail("{}: cannot read it: {}", path_.string(), std::strerror(errno));
  return bytes_read;
}

bool InputFile::fill_buffer() {
  if (stream_.avail_in > 0) return true;
  stream_.next_in = buffer_.data();
  stream_.avail_in = read_raw(buffer_.data(), std::ssize(buffer_));
  return stream_.avail_in > 0;
}

bool InputFile::start_next_member() {
  for (; fill_buffer(); ++stream_.next_in, --stream_.avail_in) {
    if (*stream_.next_in == 0) continue;
    require(*stream_.next_in == gzip_magic[0],
            "{}: the gzip data is damaged or followed by other data, at byte {}. Compress appended data with gzip too",
            path_.string(), std::ftell(file_.get()) - stream_.avail_in);
    inflateReset(&stream_);
    is_inside_member_ = true;
    return true;
  }
  return false;
}

Index InputFile::read(void* destination, Index count) {
  if (!is_gzipped_) return read_raw(destination, count);
  Index bytes_read = 0;
  while (bytes_read < count && (is_inside_member_ || start_next_member())) {
    if (!fill_buffer()) fail("{}: the gzip data is truncated", path_.string());
    stream_.next_out = static_cast<Bytef*>(destination) + bytes_read;
    stream_.avail_out = std::min<Index>(count - bytes_read, 1 << 30);
    const int code = inflate(&stream_, Z_NO_FLUSH);
    if (code != Z_OK && code != Z_STREAM_END)
      fail("{}: the gzip data is damaged: {}", path_.string(), stream_.msg != nullptr ? stream_.msg : zError(code));
    is_inside_member_ = code != Z_STREAM_END;
    bytes_read = stream_.next_out - static_cast<Bytef*>(destination);
  }
  return bytes_read;
}

}  // namespace luge::io
