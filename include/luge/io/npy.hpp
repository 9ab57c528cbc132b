// NumPy's .npy and .npz formats. Integers other than uint8 are read as int64, and float16 as float32.
#pragma once

#include <map>
#include <string>

#include <luge/autograd/tensor.hpp>
#include <luge/io/file.hpp>

namespace luge::io {

/// Reads booleans, integers or floats, in either byte order and either layout. Pickled objects are rejected.
Tensor read_npy(const Path& path);
void write_npy(const Path& path, const Tensor& values);

using NamedArrays = std::map<std::string, Tensor>;

/// Reads an archive written by `numpy.savez` or `numpy.savez_compressed`.
NamedArrays read_npz(const Path& path);
/// Reads only the array `name`; the other entries are not parsed.
Tensor read_npz(const Path& path, const std::string& name);

struct NpzOptions {
  bool compressed = false;
};

void write_npz(const Path& path, const NamedArrays& arrays, NpzOptions options = {});

}  // namespace luge::io
