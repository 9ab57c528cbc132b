"""Checks luge's readers and writers against NumPy, pandas and Pillow, and writes the default tests' fixtures.

scripts/outside data_files
python tests/outside/data_files.py --fixtures
"""

import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

TYPES = ["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
LUGE_DTYPES = {"b1": "b1", "u1": "u1", "f2": "f4", "f4": "f4", "f8": "f8"}
VARIANTS = list(itertools.product(TYPES, "<>", "CF"))
ORIENTATION = 0x112
rng = np.random.default_rng(0)


def save_npy(path, array, version):
    with open(path, "wb") as file:
        np.lib.format.write_array(file, array, (version, 0))


def to_planes(image):
    return np.asarray(image.convert("RGB"), "f4").transpose(2, 0, 1) / 255


def resize_image(image, height, width):
    return np.stack([Image.fromarray(plane).resize((width, height), Image.BILINEAR) for plane in to_planes(image)])


def save_with_orientation(image, path, orientation):
    """Saves `image` so that applying the Exif `orientation` restores it."""
    transpose = Image.Transpose
    inverses = [None, transpose.FLIP_LEFT_RIGHT, transpose.ROTATE_180, transpose.FLIP_TOP_BOTTOM]
    inverses += [transpose.TRANSPOSE, transpose.ROTATE_90, transpose.TRANSVERSE, transpose.ROTATE_270]
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    exif.endian = "<>"[orientation % 2]
    stored = image if orientation == 1 else image.transpose(inverses[orientation - 1])
    stored.save(path, exif=exif, quality=95, optimize=True)


def write_fixtures(root):
    arrays, images = root / "numpy", root / "images"
    arrays.mkdir(exist_ok=True)
    images.mkdir(exist_ok=True)
    ramp = np.arange(24).reshape(2, 3, 4)
    for version in (1, 2, 3):
        save_npy(arrays / f"version{version}.npy", ramp.astype("f4"), version)
    np.save(arrays / "objects.npy", np.array([{}], object))
    variants = {t + e + o: (ramp - (0 if t[0] == "u" else 5)).astype(e + t, order=o) for t, e, o in VARIANTS}
    np.savez_compressed(arrays / "all_types.npz", **variants)

    def save_pair(name, mode, pixels, palette=None, **options):
        image = Image.new(mode, (2, 1))
        for x, pixel in enumerate(pixels):
            image.putpixel((x, 0), pixel)
        if palette:
            image.putpalette(palette)
        image.save(images / name, **options)

    save_pair("one_bit.png", "1", [0, 1])
    save_pair("grey.png", "L", [51, 153])
    save_pair("grey_alpha.png", "LA", [(51, 255), (0, 51)])
    save_pair("palette.png", "P", [1, 0], palette=[0, 0, 0, 255, 51, 0], transparency=0)
    save_pair("alpha.png", "RGBA", [(255, 51, 0, 255), (0, 0, 255, 51)])
    save_pair("deep.png", "I;16", [1, 40000])
    noise = Image.fromarray(rng.integers(0, 256, (7, 11, 3), "u1"))
    noise.save(images / "noise.png")
    np.save(images / "shrunk.npy", resize_image(noise, 3, 4))
    np.save(images / "stretched.npy", resize_image(noise, 12, 5))
    colors = Image.fromarray(rng.integers(30, 226, (2, 3, 3), "u1"))
    np.save(images / "blocks.npy", to_planes(colors))
    blocks = colors.resize((48, 32), Image.NEAREST)
    for orientation in range(1, 9):
        save_with_orientation(blocks, images / f"blocks_{orientation}.jpg", orientation)
    blocks.save(images / "blocks_progressive.jpg", quality=95, progressive=True)
    blocks.convert("CMYK").save(images / "blocks_cmyk.jpg", quality=95, optimize=True)


def convert_with_luge(path, *size, output_name="out.npy"):
    subprocess.run([sys.argv[1], path, path.parent / output_name, *map(str, size)], check=True)
    return np.load(path.parent / output_name)


def check_arrays(directory):
    arrays, expected = {}, {}
    for (kind, endian, order), shape in itertools.product(VARIANTS, [(), (0, 3), (5,), (3, 4, 2), (300, 250)]):
        bits = rng.integers(0, 256, int(np.prod(shape)) * int(kind[1]), "u1").view(kind).reshape(shape)
        values = bits.view("u1") > 127 if kind == "b1" else bits // np.uint64(2) if kind == "u8" else bits
        name = f"{kind}{endian}{order}{shape}"
        arrays[name] = np.asarray(values).astype(endian + kind, order=order)
        expected[name] = np.asarray(values).astype(LUGE_DTYPES.get(kind, "i8"))
        for version in (1, 2, 3):
            save_npy(directory / "in.npy", arrays[name], version)
            np.testing.assert_array_equal(convert_with_luge(directory / "in.npy"), expected[name], name, strict=True)
    for save, output_name in itertools.product([np.savez, np.savez_compressed], ["stored.npz", "compressed.npz"]):
        save(directory / "in.npz", **arrays)
        with convert_with_luge(directory / "in.npz", output_name=output_name) as actual:
            assert set(actual) == set(expected)
            for name, values in expected.items():
                np.testing.assert_array_equal(actual[name], values, name, strict=True)
    print(f"{3 * len(arrays)} .npy files and 4 .npz files round-tripped through luge unchanged")


def check_tables(directory):
    values = rng.normal(size=(30000, 6)) * 10.0 ** rng.integers(-30, 30, (30000, 6))
    values[rng.random(values.shape) < 0.02] = np.nan
    styles = list(itertools.product(",;\t ", ".,", [True, False], [0, 1]))
    for separator, decimal, header, quoting in styles:
        frame = pd.DataFrame(values, columns=list("abcdef"))
        options = {"sep": separator, "decimal": decimal, "header": header, "quoting": quoting}
        frame.to_csv(directory / "in.csv", index=False, na_rep="NA" if separator == " " else "", **options)
        np.testing.assert_array_equal(convert_with_luge(directory / "in.csv"), values, str(options))
    print(f"{len(styles)} tables from pandas were read as the exact float64 values")


def check_images(directory):
    photo = Image.fromarray(rng.integers(0, 256, (9, 13, 3), "u1")).resize((643, 481), Image.BICUBIC)
    path = directory / "in.jpg"
    for orientation in range(1, 9):
        save_with_orientation(photo, path, orientation)
        upright = ImageOps.exif_transpose(Image.open(path))
        np.testing.assert_allclose(convert_with_luge(path), to_planes(upright), atol=1e-6)
        np.testing.assert_allclose(convert_with_luge(path, 200, 700), resize_image(upright, 200, 700), atol=1e-5)
        # Decoding at a smaller scale rounds the size up, which moves pixels by less than a tenth of the result's.
        np.testing.assert_allclose(convert_with_luge(path, 64, 64), resize_image(upright, 64, 64), atol=0.05)
    print("JPEGs in 8 orientations and 3 sizes match Pillow")


if __name__ == "__main__":
    if sys.argv[1] == "--fixtures":
        write_fixtures(Path(__file__).parent.parent / "fixtures")
    else:
        with tempfile.TemporaryDirectory() as scratch:
            for check in (check_arrays, check_tables, check_images):
                check(Path(scratch))
