"""Input above these sizes is refused at once. All of them are well above real use.

An image may have 10 billion pixels and 512 bands, and a dataset 200 classes. A crop, or a pair with
its own text, may have 2,048 pixels on each side. A text may have 20,000 characters. A manifest, an
annotation file or a file of polygons may have 2 GiB, and an unpacked workbook 256 MiB.
"""

#: Pixels in one image. WHU-CD's mosaic, the largest published pair, has 0.5 billion.
MAX_PIXELS = 10_000_000_000
MAX_BANDS = 512
#: The side of a pair that the model sees whole: a crop, or a pair with its own text.
MAX_WHOLE_SIDE = 2048
MAX_CLASSES = 200
#: Characters in one caption, question or answer.
MAX_TEXT_CHARACTERS = 20_000
#: Bytes in one manifest or annotation file.
MAX_ANNOTATION_BYTES = 2 * 1024**3
#: Bytes in one Excel workbook, unpacked. It takes some ten times that in memory.
MAX_WORKBOOK_BYTES = 256 * 1024**2
