// The format: a zip archive of .npy files.
#include <algorithm>
#include <list>

#include <luge/io/npy.hpp>

#include "io/input.hpp"
#include "io/npy_format.hpp"

#ifdef LUGE_HAS_ZIP
#include <zip.h>
#endif

namespace luge::io {
namespace {

#ifdef LUGE_HAS_ZIP

constexpr std::string_view extension = ".npy";

using Archive = std::unique_ptr<zip_t, void (*)(zip_t*)>;

Archive open_archive(const Path& path) {
  int code = 0;
  Archive archive(zip_open(path.c_str(), ZIP_RDONLY, &code), zip_discard);
  if (archive != nullptr) return archive;
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  fail("this is not a complete .npz file: {}", reason);
}

Tensor read_entry(zip_t* archive, const zip_stat_t& entry, Index archive_bytes) try {
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen_index(archive, entry.index, 0), zip_fclose);
  if (file == nullptr) fail("cannot read it: {}", zip_strerror(archive));
  const auto read = [&](void* destination, Index count) {
    Index total = 0;
    for (Index bytes_read = 1; total < count && bytes_read > 0; total += bytes_read) {
      bytes_read =
          zip_fread(file.get(), static_cast<char*>(destination) + total, std::min<Index>(count - total, 1 << 30));
      if (bytes_read < 0) fail("it is damaged: {}", zip_file_strerror(file.get()));
    }
    return total;
  };
  // The sizes in the central directory are untrusted too.
  const bool compressed = entry.comp_method != ZIP_CM_STORE;
  const zip_uint64_t bound =
      std::min<zip_uint64_t>(entry.comp_size, archive_bytes) * (compressed ? max_deflate_ratio : 1);
  return read_npy({read, static_cast<Index>(std::min(entry.size, bound)), compressed});
} catch (const Error& error) {
  fail("\"{}\": {}", entry.name, error.what());
}

NamedArrays read_arrays(const Path& path, FunctionRef<bool(const std::string&)> is_requested) {
  const Index archive_bytes = io::file_size(path);
  const Archive archive = open_archive(path);
  std::map<std::string, zip_stat_t> entries;
  zip_uint64_t remaining_bytes = archive_bytes + max_decompressed_bytes;
  for (Index index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    zip_stat_t entry;
    if (zip_stat_index(archive.get(), index, 0, &entry) != 0) fail("it is damaged: {}", zip_strerror(archive.get()));
    std::string name = entry.name;
    if (name.ends_with(extension)) name.resize(name.size() - extension.size());
    if (name.ends_with('/') || !is_requested(name)) continue;
    require(entry.size <= remaining_bytes, "it decompresses to more than the limit of {} bytes",
            max_decompressed_bytes);
    remaining_bytes -= entry.size;
    require(entries.emplace(name, entry).second, "it holds two arrays named \"{}\"", name);
  }
  NamedArrays arrays;
  for (const auto& [name, entry] : entries) arrays[name] = read_entry(archive.get(), entry, archive_bytes);
  return arrays;
}

// Serializes in memory, because libzip does not fsync a file before it replaces the old one.
std::string serialize_archive(const NamedArrays& arrays, NpzOptions options) {
  if (arrays.empty()) return std::string("PK\5\6").append(18, '\0');  // libzip writes no empty archive
  const std::unique_ptr<zip_source_t, void (*)(zip_source_t*)> memory(zip_source_buffer_create(nullptr, 0, 0, nullptr),
                                                                      zip_source_free);
  Archive archive(memory ? zip_open_from_source(memory.get(), ZIP_TRUNCATE, nullptr) : nullptr, zip_discard);
  require(archive != nullptr, "cannot write it: out of memory");
  zip_source_keep(memory.get());
  const auto check_zip = [&](bool succeeded) {
    if (!succeeded) fail("cannot write it: {}", zip_strerror(archive.get()));
  };

  std::list<NpyBytes> files;  // libzip reads them when the archive is closed
  for (const auto& [name, values] : arrays) {
    require(!name.contains('\0'), "the name of an array contains a NUL byte");
    std::vector<zip_buffer_fragment_t> fragments;
    for (const std::string_view chunk : files.emplace_back(values).get_chunks())
      fragments.push_back({reinterpret_cast<zip_uint8_t*>(const_cast<char*>(chunk.data())), chunk.size()});
    zip_source_t* source = zip_source_buffer_fragment(archive.get(), fragments.data(), fragments.size(), 0);
    check_zip(source != nullptr);
    const Index index = zip_file_add(archive.get(), (name + std::string(extension)).c_str(), source, ZIP_FL_ENC_UTF_8);
    if (index < 0) zip_source_free(source);
    check_zip(index >= 0);
    constexpr int zlib_default_level = 6;  // libzip's default is the slowest level
    check_zip(zip_set_file_compression(archive.get(), index, options.compressed ? ZIP_CM_DEFLATE : ZIP_CM_STORE,
                                       zlib_default_level) == 0);
  }
  check_zip(zip_close(archive.get()) == 0);
  [[maybe_unused]] const zip_t* freed_by_close = archive.release();

  zip_stat_t result;
  require(zip_source_stat(memory.get(), &result) == 0 && zip_source_open(memory.get()) == 0, "cannot write it");
  std::string bytes(result.size, '\0');
  require(zip_source_read(memory.get(), bytes.data(), bytes.size()) == std::ssize(bytes), "cannot write it");
  return bytes;
}

#else

[[noreturn]] void throw_unavailable() {
  fail("this build of luge does not support .npz files: install libzip, and configure it with -Dzip=enabled");
}

NamedArrays read_arrays(const Path& /*path*/, FunctionRef<bool(const std::string&)> /*is_requested*/) {
  throw_unavailable();
}
std::string serialize_archive(const NamedArrays& /*arrays*/, NpzOptions /*options*/) { throw_unavailable(); }

#endif

}  // namespace

NamedArrays read_npz(const Path& path) {
  return add_path_context(path, [&] { return read_arrays(path, [](const std::string&) { return true; }); });
}

Tensor read_npz(const Path& path, const std::string& name) {
  return add_path_context(path, [&] {
    const NamedArrays arrays = read_arrays(path, [&](const std::string& other) { return other == name; });
    require(!arrays.empty(), "it holds no array named \"{}\"", name);
    return arrays.at(name);
  });
}

void write_npz(const Path& path, const NamedArrays& arrays, NpzOptions options) {
  write_file(path, add_path_context(path, [&] { return serialize_archive(arrays, options); }));
}

}  // namespace luge::io
