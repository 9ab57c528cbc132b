sources += files(
  'lock_file.cpp',
  'file.cpp',
  'idx.cpp',
  'input.cpp',
  'markup.cpp',
  'plot.cpp',
  'plot_contours.cpp',
  'plot_scale.cpp',
  'safetensors.cpp',
  'weights.cpp',
)

sources += files(
  'dtype_decoding.cpp',
  'image/decode.cpp',
  'image/encode.cpp',
  'image/image.cpp',
  'npy.cpp',
  'npz.cpp',
  'table/body.cpp',
  'table/cell.cpp',
  'table/header_evidence.cpp',
  'table/layout.cpp',
  'table/other_formats.cpp',
  'table/read.cpp',
  'table/records.cpp',
  'table/sample.cpp',
  'table/table.cpp',
  'table/footer_detection.cpp',
  'table/types.cpp',
)

csv_dep = cpp.find_library('csv', has_headers: 'csv.h', required: get_option('csv'))
if csv_dep.found()
  private_deps += csv_dep
  feature_flags += '-DLUGE_HAS_CSV'
endif

zip_dep = dependency('libzip', required: get_option('zip'), include_type: 'system')
if zip_dep.found()
  private_deps += zip_dep
  feature_flags += '-DLUGE_HAS_ZIP'
endif

png_dep = dependency('libpng', required: get_option('images'), include_type: 'system')
jpeg_dep = dependency('libjpeg', required: get_option('images'), include_type: 'system')
if png_dep.found() and jpeg_dep.found()
  private_deps += [png_dep, jpeg_dep]
  feature_flags += '-DLUGE_HAS_IMAGES'
endif

sources += files('onnx/export.cpp')
if cpp.has_header('protozero/pbf_writer.hpp', required: get_option('onnx'))
  sources += files('onnx/graph.cpp', 'onnx/program.cpp', 'onnx/converters.cpp')
  feature_flags += '-DLUGE_HAS_ONNX'
endif
