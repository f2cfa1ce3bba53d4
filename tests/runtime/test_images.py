"""Files and arrays as users have them."""

import struct

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps

from phasebake.runtime import InputError, Predictor
from phasebake.runtime.images.loading import load_image
from phasebake.runtime.verify.agreement import relative_l2
from tests.support.models import tiny
from tests.support.pngs import write_png

PHOTO = tiny.photo((40, 100))
GREY = PHOTO[..., 1]


def with_orientation(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp", "bmp", "ppm", "PNG"])
def test_lossless_formats_give_the_pixels(tmp_path, suffix):
    Image.fromarray(PHOTO).save(tmp_path / f"café au lait.{suffix}", lossless=True)
    np.testing.assert_array_equal(load_image(tmp_path / f"café au lait.{suffix}"), PHOTO)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "CMYK"])
def test_each_mode_gives_its_colours(tmp_path, mode):
    colours = [(0, 0, 0), (255, 255, 255)] if mode in ("1", "L", "LA") else [(255, 0, 0), (0, 51, 204)]
    path = tmp_path / ("image.tiff" if mode == "CMYK" else "image.png")
    options = {"transparency": bytes(range(256))} if mode == "P" else {}
    Image.fromarray(np.array([colours], np.uint8)).convert(mode).save(path, **options)
    np.testing.assert_array_equal(load_image(path), [colours])


@pytest.mark.parametrize(("suffix", "order"), [("png", "<"), ("tiff", "<"), ("tiff", ">"), ("pgm", "<")])
def test_16_bit_grey_gives_the_result_of_its_8_bit_twin(segmenter, tmp_path, suffix, order):
    Image.fromarray((GREY * np.uint16(257)).astype(f"{order}u2")).save(tmp_path / f"deep.{suffix}")
    expected = segmenter(Image.fromarray(GREY)).dense
    np.testing.assert_array_equal(segmenter(tmp_path / f"deep.{suffix}").dense, expected)


def test_16_bit_colour_gives_the_result_of_its_8_bit_twin(segmenter, tmp_path):
    path = write_png(tmp_path / "deep.png", 100, 40, 16, 2, (PHOTO * np.uint16(257)).astype(">u2"))
    np.testing.assert_array_equal(segmenter(path).dense, segmenter(PHOTO).dense)


def save_deep(path, values):
    """As cameras write them: 16 bits a channel, of which the low ones are used."""
    height, width = values.shape[:2]
    if path.suffix == ".png":
        kind = {(): 0, (3,): 2, (4,): 6}[values.shape[2:]]
        return write_png(path, width, height, 16, kind, values.astype(">u2"))
    if path.suffix == ".ppm":
        path.write_bytes(
            b"P%d %d %d 65535\n" % (values.ndim + 3, width, height) + values.astype(">u2").tobytes()
        )
    else:
        options = {"zip": {"compression": "zlib"}, "big": {"byteorder": ">"}}.get(path.stem, {})
        tifffile.imwrite(path, values, rowsperstrip=7, **options)
    return path


@pytest.mark.parametrize(("picture", "bits"), [(GREY, 10), (PHOTO, 12)], ids=["grey", "colour"])
@pytest.mark.parametrize("name", ["a.png", "a.ppm", "plain.tif", "zip.tif", "big.tif"])
def test_fewer_bits_in_a_16_bit_file_are_read_once_their_number_is_given(tmp_path, name, picture, bits):
    picture = picture.copy()
    picture[0, 0] = 255
    path = save_deep(tmp_path / name, (picture.astype(np.uint16) + 1 << bits - 8) - 1)
    with pytest.raises(InputError, match=r"no value over 4095.*--bit-depth"):
        load_image(path)
    with pytest.raises(InputError, match=f"as 9 bits: it has the value {2**bits - 1}"):
        load_image(path, 9)
    expected = load_image(Image.fromarray(picture))
    np.testing.assert_array_equal(load_image(path, bits), expected)
    np.testing.assert_array_equal(load_image(path, 16), expected >> 16 - bits)
    with Image.open(path) as opened:
        np.testing.assert_array_equal(load_image(opened, bits), expected)


def test_a_bit_depth_leaves_alpha_8_bit_files_and_declared_whites_alone(tmp_path):
    opaque = np.dstack([PHOTO.astype(np.uint16) * 16, np.full_like(GREY, 65535, np.uint16)])
    np.testing.assert_array_equal(load_image(save_deep(tmp_path / "a.png", opaque), 12), PHOTO)
    np.testing.assert_array_equal(load_image(Image.fromarray(PHOTO), 12), PHOTO)
    (tmp_path / "a.pgm").write_bytes(b"P5 2 1 4095\n" + np.array([160, 4095], ">u2").tobytes())
    assert load_image(tmp_path / "a.pgm", 12)[0, :, 0].tolist() == [10, 255]


def test_low_bits_that_cannot_be_reached_are_refused(tmp_path):
    planes = PHOTO.transpose(2, 0, 1).astype(np.uint16) * 16
    tifffile.imwrite(
        tmp_path / "a.tif", planes, photometric="rgb", planarconfig="separate", compression="zlib"
    )
    with pytest.raises(InputError, match="low bits"):
        load_image(tmp_path / "a.tif", 12)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("kind", ["u1", "u2", "i1", "i2"])
@pytest.mark.parametrize("form", ["minisblack", "miniswhite", "contig", "separate"])
def test_a_tiff_gives_its_picture_or_is_refused(tmp_path, form, kind, order, compression):
    grey, limits = form.startswith("minis"), np.iinfo(kind)
    picture = GREY if grey else PHOTO
    levels = (255 - picture if form == "miniswhite" else picture).astype(int)
    stored = (levels * ((limits.max - limits.min) // 255) + limits.min).astype(order + kind)
    layout = {"photometric": form} if grey else {"photometric": "rgb", "planarconfig": form}
    stored = stored.transpose(2, 0, 1) if form == "separate" else stored
    tifffile.imwrite(tmp_path / "a.tif", stored, compression=compression, **layout)
    planes = (form, kind, compression) == ("separate", "u2", None)
    if planes or kind[0] == "i" or (form, order + kind) == ("miniswhite", ">u2"):
        with pytest.raises(InputError, match="separate planes" if planes else "signed|in a form that"):
            load_image(tmp_path / "a.tif")
    else:
        np.testing.assert_array_equal(
            load_image(tmp_path / "a.tif"), np.dstack([GREY] * 3) if grey else PHOTO
        )


def test_packed_12_bit_pixels_are_scaled_from_their_own_white(tmp_path):
    bits = np.unpackbits(np.dstack([GREY, GREY]), axis=2)[..., :12]
    tifffile.imwrite(tmp_path / "a.tif", np.packbits(bits.reshape(len(GREY), -1), axis=1))
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        file.pages[0].tags["ImageWidth"].overwrite(GREY.shape[1])
        file.pages[0].tags["BitsPerSample"].overwrite(12)
    np.testing.assert_array_equal(load_image(tmp_path / "a.tif")[..., 0], GREY)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_pixels_with_no_fixed_white_are_refused(tmp_path, dtype):
    Image.fromarray(GREY.astype(dtype)).save(tmp_path / "image.tiff")
    with pytest.raises(InputError, match="no fixed white"):
        load_image(tmp_path / "image.tiff")


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation_is_applied_once(tmp_path, suffix, orientation):
    path = tmp_path / f"image.{suffix}"
    Image.fromarray(PHOTO).save(path, exif=with_orientation(orientation).tobytes(), lossless=True)
    with Image.open(path) as opened:
        upright = np.asarray(ImageOps.exif_transpose(opened))
        np.testing.assert_array_equal(load_image(opened), upright)
    assert upright.shape == ((40, 100, 3) if orientation < 5 else (100, 40, 3))
    np.testing.assert_array_equal(load_image(path), upright)


def test_a_mistyped_exif_tag_does_not_stop_the_turn(tmp_path):
    orientation, text_for_a_fraction = (0x112, 3, 1, b"\6\0\0\0"), (0x11A, 2, 3, b"72\0\0")
    entries = b"".join(struct.pack("<HHI4s", *entry) for entry in (orientation, text_for_a_fraction))
    Image.fromarray(PHOTO).save(tmp_path / "a.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0\2\0" + entries + bytes(4))
    assert load_image(tmp_path / "a.jpg").shape == (100, 40, 3)


def test_red_is_red(ramp_bundle, tmp_path):
    red = np.full((40, 100, 3), (255, 0, 0), np.uint8)
    Image.fromarray(red).save(tmp_path / "red.png")
    predictor = Predictor.load(ramp_bundle, backend="ort-cpu")
    for image in (red, Image.fromarray(red), tmp_path / "red.png"):
        np.testing.assert_allclose(predictor(image).dense, red.transpose(2, 0, 1), atol=1e-3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp", "bmp", "ppm"])
def test_a_damaged_file_is_read_or_named(tmp_path, suffix):
    path, random = tmp_path / f"image.{suffix}", np.random.default_rng(0)
    exif = with_orientation(6)
    exif[ExifTags.Base.Make], exif[ExifTags.Base.XResolution] = "Maker", 72.0
    Image.fromarray(PHOTO[:8, :12]).save(path, exif=exif.tobytes())
    whole = np.fromfile(path, np.uint8)
    for _ in range(60):
        damaged = whole.copy()
        damaged[random.integers(min(200, len(whole)))] = random.integers(13)
        damaged.tofile(path)
        try:
            assert load_image(path).dtype == np.uint8
        except InputError as error:
            assert str(path) in str(error)
    whole[: len(whole) // 2].tofile(path)
    with pytest.raises(InputError, match="Cannot read"):
        load_image(path)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (PHOTO / 255, "must be uint8 .* got float64"),
        (PHOTO.transpose(2, 0, 1), r"H x W x 3 .* got uint8 \(3, "),
        (PHOTO[:0], r"not empty; got uint8 \(0, "),
        (GREY, "H x W x 3"),
        (PHOTO[None], r"H x W x 3 .* got uint8 \(1, "),
        (PHOTO.tolist(), "got list"),
        ("absent.png", "No such file"),
    ],
)
def test_what_is_not_an_image_is_refused(segmenter, image, message):
    with pytest.raises(InputError, match=message):
        segmenter(image)


def test_all_the_public_test_files_are_read(shared_data):
    paths = list(shared_data.glob("formats/pngsuite/*.png"))
    assert len(paths) > 150
    for path in paths:
        with Image.open(path) as stored:
            assert load_image(path).shape == (stored.height, stored.width, 3)
    cmyk, rgb = (load_image(shared_data / f"formats/cmyk/pil_sample_{mode}.jpg") for mode in ("cmyk", "rgb"))
    assert np.abs(cmyk.astype(int) - rgb).mean() < 10


@pytest.mark.slow
def test_the_eight_public_orientations_agree(segmenter, shared_data):
    paths = sorted((shared_data / "formats/exif").glob("*.jpg"))
    first, *others = (result.dense for result in segmenter.batch(paths, ["dense"]))
    mirrored = segmenter(load_image(paths[0])[:, ::-1]).dense
    assert len(others) == 7
    assert max(relative_l2(dense, first) for dense in others) < 0.05 < 0.2 < relative_l2(mirrored, first)
