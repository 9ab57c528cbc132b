// The format: the header's length as 8 little-endian bytes, a JSON header, then the tensors' row-major bytes.
#include <nlohmann/json.hpp>
#include <zlib.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <set>

#include <luge/io/safetensors.hpp>

#include "autograd/tensor_internal.hpp"
#include "io/dtype_decoding.hpp"
#include "io/guarded_write.hpp"
#include "io/input.hpp"

namespace luge::io {
namespace {

static_assert(std::endian::native == std::endian::little);

using Json = nlohmann::json;

constexpr Index max_header_bytes = 100'000'000;
constexpr const char* metadata_key = "__metadata__";
constexpr const char* checksum_key = "__crc32__";

struct StoredType {
  std::string_view name;
  ElementType element;
};

// The first five are those that luge writes, in the order of DType.
constexpr auto stored_types = std::to_array<StoredType>({
    {"F32", {'f', 4}},
    {"F64", {'f', 8}},
    {"I64", {'i', 8}},
    {"U8", {'u', 1}},
    {"BOOL", {'b', 1}},
    {"F16", {'f', 2}},
    {"BF16", {.kind = 'f', .item_size = 2, .is_bfloat16 = true}},
    {"I8", {'i', 1}},
    {"I16", {'i', 2}},
    {"I32", {'i', 4}},
    {"U16", {'u', 2}},
    {"U32", {'u', 4}},
    {"U64", {'u', 8}},
});

struct Entry {
  std::string name;
  ElementType type;
  Shape shape;
  Index begin, end;
};

struct Checksum {
  std::uint32_t value = 0;

  void add(const void* bytes, Index count) { value = crc32_z(value, static_cast<const Bytef*>(bytes), count); }
};

// Not an InputFile, because a header's length can look like the start of a gzip file.
class FileReader {
 public:
  explicit FileReader(const Path& path)
      : remaining_bytes_(io::file_size(path)), file_(std::fopen(path.c_str(), "rbe"), std::fclose) {
    require(file_ != nullptr, "{}: cannot read it: {}", path.string(), std::strerror(errno));
    // A concurrent save may have replaced the file since file_size().
    fseeko(file_.get(), 0, SEEK_END);
    remaining_bytes_ = ftello(file_.get());
    fseeko(file_.get(), 0, SEEK_SET);
  }

  Index remaining_bytes() const { return remaining_bytes_; }

  void read(void* destination, Index count) {
    if (static_cast<Index>(std::fread(destination, 1, count, file_.get())) != count)
      fail("cannot read it: {}", std::feof(file_.get()) != 0 ? "it has been truncated" : std::strerror(errno));
    remaining_bytes_ -= count;
    if (checksum) checksum->add(destination, count);
  }

  std::optional<Checksum> checksum = Checksum{};  ///< Of the bytes read so far; reset if not needed.

 private:
  Index remaining_bytes_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

Index parse_size(const Json& number) {
  require(number.is_number_unsigned() && number.get<Index>() >= 0,
          "the header has a size or an offset that is not a non-negative integer");
  return number.get<Index>();
}

Entry parse_entry(const std::string& name, const Json& description) {
  const auto dtype_name = description.at("dtype").get<std::string>();
  const auto* stored_type = std::ranges::find(stored_types, dtype_name, &StoredType::name);
  require(stored_type != stored_types.end(), "\"{}\" has dtype {}, which luge cannot read", name, dtype_name);
  const Json& offsets = description.at("data_offsets");
  Entry entry{name, stored_type->element, {}, parse_size(offsets.at(0)), parse_size(offsets.at(1))};
  for (const Json& size : description.at("shape").get_ref<const Json::array_t&>())
    entry.shape.push_back(parse_size(size));
  require(entry.end - entry.begin == checked_bytes(entry.shape, entry.type.item_size),
          "\"{}\" has {} bytes, which does not match {} {}", name, entry.end - entry.begin, dtype_name, entry.shape);
  return entry;
}

std::vector<Entry> parse_header(const std::string& text, Safetensors& contents) try {
  using Event = Json::parse_event_t;
  std::set<std::string> names;
  std::string name;
  std::vector<Entry> entries;
  // Discard each member once it is parsed: at the end of an object, the parser scans all retained members.
  std::ignore = Json::parse(text, [&](int depth, Event event, const Json& item) {
    require(depth <= (event == Event::object_start ? 1 : 3), "the header is nested too deeply");
    if (depth != 1 || event == Event::object_start || event == Event::array_start) return true;
    if (event == Event::key) {
      item.get_to(name);
      require(names.insert(name).second, "the header lists {} twice", item.dump());
    } else if (name != metadata_key) {
      entries.push_back(parse_entry(name, item));
    } else if (!item.is_null()) {
      item.get_to(contents.metadata);
    }
    return event != Event::object_end;
  });
  std::ranges::sort(entries, {}, [](const Entry& entry) { return std::tie(entry.begin, entry.end, entry.name); });
  return entries;
} catch (const Json::exception& error) {
  fail("the safetensors header is damaged: {}", error.what());
}

std::string read_header(FileReader& file) {
  Index byte_count = 0;
  std::string header(1, '\0');
  if (file.remaining_bytes() > 8) {
    file.read(&byte_count, 8);
    file.read(header.data(), 1);
  }
  require(header == "{" && byte_count >= 2 && byte_count <= max_header_bytes, "this is not a safetensors file{}",
          static_cast<std::uint32_t>(byte_count) == 0x04034B50
              ? ", but a zip archive, as torch.save writes: use safetensors.torch.save_file"
              : "");
  require(byte_count - 1 <= file.remaining_bytes(), "the file is truncated in its header");
  header.resize(byte_count);
  file.read(&header[1], byte_count - 1);
  return header;
}

Tensor read_tensor(FileReader& file, const Entry& entry) {
  Index remaining = entry.end - entry.begin;
  require(remaining <= file.remaining_bytes(), "the file is truncated in \"{}\"", entry.name);
  const auto read = [&](void* destination, Index requested) {
    const Index count = std::min(requested, remaining);
    file.read(destination, count);
    remaining -= count;
    return count;
  };
  return read_elements({.read = read, .size_bound = remaining, .compressed = false}, entry.type, entry.shape);
}

Safetensors parse_file(FileReader& file) {
  Safetensors contents;
  const std::vector<Entry> entries = parse_header(read_header(file), contents);
  contents.checksum = std::ranges::contains(entries, checksum_key, &Entry::name);
  if (!contents.checksum) file.checksum.reset();
  Index offset = 0;
  for (const Entry& entry : entries) {
    require(entry.begin == offset, "\"{}\" does not start where the tensor before it ends", entry.name);
    offset = entry.end;
    const std::optional<Checksum> expected = file.checksum;
    Tensor value = read_tensor(file, entry);
    if (entry.name != checksum_key) {
      contents.tensors.push_back({entry.name, std::move(value)});
    } else {
      require(&entry == &entries.back() && value.dtype() == u8 && value.numel() == 4 &&
                  std::memcmp(internal::get_bytes(value), &expected->value, 4) == 0,
              "the file is damaged: its checksum does not match");
    }
  }
  require(file.remaining_bytes() == 0, "there are bytes after the last tensor");
  return contents;
}

}  // namespace

Safetensors read_safetensors(const Path& path) {
  FileReader file(path);
  return add_path_context(path, [&] { return parse_file(file); });
}

std::map<std::string, std::string> read_metadata(const Path& path) {
  if (std::error_code ignored; !is_regular_file(path, ignored)) return {};
  try {
    FileReader file(path);
    Safetensors contents;
    parse_header(read_header(file), contents);
    return contents.metadata;
  } catch (const Error&) {
    return {};
  }
}

void write_safetensors(const Path& path, const Safetensors& contents) {
  if (!is_saved_by_skipped_stage(path)) write_safetensors(path, contents, {});
}

void write_safetensors(const Path& path, const Safetensors& contents, WriteGuard guard) try {
  // The widest elements first, so that each tensor is aligned for readers that map the file.
  StateDict tensors = contents.tensors;
  std::ranges::stable_sort(tensors, std::greater{},
                           [](const Parameter& entry) { return size_of(entry.value.dtype()); });
  require(!std::ranges::contains(tensors, checksum_key, &Parameter::name), "{}: the name \"{}\" is reserved",
          path.string(), checksum_key);
  if (contents.checksum) tensors.push_back({checksum_key, Tensor::empty({4}, u8)});
  Json header = Json::object();
  std::vector<std::string_view> chunks(2);
  Index offset = 0;
  for (auto& [name, value] : tensors) {
    require(name != metadata_key && !header.contains(name), "{}: the name \"{}\" is reserved or duplicated",
            path.string(), name);
    value = internal::ensure_layout(value);
    const Index byte_count = internal::get_byte_count(value);
    header[name] = {{"dtype", stored_types[static_cast<int>(value.dtype())].name},
                    {"shape", std::vector(value.shape().begin(), value.shape().end())},
                    {"data_offsets", {offset, offset + byte_count}}};
    chunks.push_back(internal::get_byte_view(value));
    offset += byte_count;
  }
  if (!contents.metadata.empty()) header[metadata_key] = contents.metadata;
  std::string text = header.dump();
  const Index header_bytes = round_up(std::ssize(text), 8);
  require(header_bytes <= max_header_bytes, "{}: the header would exceed the format's {} bytes", path.string(),
          max_header_bytes);
  text.resize(header_bytes, ' ');
  chunks[0] = {reinterpret_cast<const char*>(&header_bytes), 8};
  chunks[1] = text;
  if (contents.checksum) {
    Checksum checksum;
    for (const std::string_view chunk : std::span(chunks).first(chunks.size() - 1))
      checksum.add(chunk.data(), std::ssize(chunk));
    std::memcpy(internal::get_bytes(tensors.back().value), &checksum.value, 4);
  }
  write_file(path, chunks, guard);
} catch (const Json::exception& error) {
  fail("{}: a name is not valid UTF-8: {}", path.string(), error.what());
}

}  // namespace luge::io
