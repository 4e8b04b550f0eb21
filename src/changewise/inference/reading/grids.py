"""Both dates are read on the first date's grid, north up, near the trained pixel size.

Ground that the second date does not reach is nodata. A rotated grid is kept, and a note says where
its top faces. Images with world files and no CRS are aligned, and their areas are in pixels. If
only one of two equally large images is georeferenced, they are compared pixel for pixel on its
grid. Images that are placed by control points or RPCs are read as plain images, and must be warped
first if the two differ.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from changewise.data_modules.files.coverage import moved
from changewise.data_modules.files.ground import (
    FAR_RESOLUTION,
    placement,
    resolution,
    sampled_areas,
    unread_georeference,
)
from changewise.data_modules.files.rasters import Header
from changewise.errors import ChangewiseError
from changewise.inference.reading import Reading
from changewise.models.folder import StoredModel
from changewise.records import Pair, Window

#: The share by which a resampled size may miss the trained one.
_NEAR = 0.05
#: Resampling adds no detail, and must leave something to look at.
_MAX_ENLARGEMENT, _MIN_SIDE = 8, 16
#: Degrees by which a grid may turn before its top is no longer its north.
_TURNED = 22.5


def choose_grid(
    pair: Pair, headers: Sequence[Header], stored: StoredModel, reading: Reading, notes: list[str]
) -> tuple[Header, Window | None]:
    """The grid, and the pair's window in it."""
    grid = _common_grid(pair, headers[0], headers[1], notes)
    notes += _check_placement(pair, grid, headers)
    window = pair.window or grid.window
    if all(header.transform for header in headers) and not reading.keep_grid:
        grid, window = _north_up(grid, window, notes)
    keep = reading.keep_resolution or reading.keep_grid
    grid, window = _at_trained_size(pair, grid, window, stored, keep, notes)
    return grid, window if pair.window else None


def _common_grid(pair: Pair, first: Header, second: Header, notes: list[str]) -> Header:
    if first.same_grid(second):
        grid = second if first.transform is None else first
        if (first.transform is None) != (second.transform is None):
            notes.append("Only one date is georeferenced. The other is taken to lie on its grid.")
        return replace(grid, crs=grid.crs or second.crs)
    have_no_crs = first.transform and second.transform and not (first.crs or second.crs)
    if not (have_no_crs or (resolution(first) and resolution(second))):
        raise ChangewiseError(
            f"{pair.before} is {first}, but {pair.after} is {second}. Cut or resample them to one "
            "grid, or give both a place with a CRS."
        )
    notes.append(
        f"The second date ({second}) was resampled onto the first date's grid ({first}). "
        "Ground that it does not reach is nodata."
    )
    return first


def _check_placement(pair: Pair, grid: Header, headers: Sequence[Header]) -> Iterator[str]:
    paths = pair.before, pair.after
    unread = {
        path: kind
        for path, header in zip(paths, headers, strict=True)
        if header.transform is None and (kind := unread_georeference(path))
    }
    for path, kind in unread.items():
        are_placed = grid.transform or all(path in unread for path in paths)
        if are_placed and placement(pair.before) != placement(pair.after):
            raise ChangewiseError(
                f"{path} is placed by {kind}, and the other date is placed differently. Warp each "
                "to a GeoTIFF first, as gdalwarp IMAGE WARPED.tif does."
            )
        yield (
            f"An image is placed by {kind}. The dates are compared pixel for pixel. For areas and "
            "polygons, warp both to GeoTIFFs, as gdalwarp does."
        )
    if grid.transform and not grid.crs:
        yield (
            "The images have a place but no CRS, which a .prj file beside each can give. Areas are "
            "in pixels, and there are no polygons."
        )
    elif grid.transform and sampled_areas(grid) is None:
        yield (
            "The images' CRS does not place all of them on the Earth. Areas are in pixels, and "
            "there are no polygons."
        )


def _north_up(grid: Header, window: Window, notes: list[str]) -> tuple[Header, Window]:
    """Reversing rows or columns loses nothing. Turning a grid would blur it, so that is kept."""
    at, (top, left, height, width) = grid.transform, window
    if not grid.crs:
        return grid, window
    if at.b or at.d:
        if abs(turn := math.degrees(math.atan2(-at.b, -at.e))) > _TURNED or at.determinant > 0:
            notes.append(
                f"The top of the grid faces {turn % 360:.0f}° from north, and the results lie on "
                "that grid."
            )
        return grid, window
    if not any((rows := at.e > 0, columns := at.a < 0)):
        return grid, window
    notes.append(
        "The first date is not stored north up. It was read so, and the results lie that way."
    )
    at = moved(at, grid.height * rows, grid.width * columns, 1 - 2 * rows, 1 - 2 * columns)
    top = grid.height - top - height if rows else top
    left = grid.width - left - width if columns else left
    return replace(grid, transform=at), Window(top, left, height, width)


def _at_trained_size(
    pair: Pair, grid: Header, window: Window, stored: StoredModel, keep: bool, notes: list[str]
) -> tuple[Header, Window]:
    imagery = stored.blueprint.imagery
    trained, found = imagery and imagery.resolution, resolution(grid)
    if not (trained and found) or max(found / trained, trained / found) <= FAR_RESOLUTION:
        return grid, window
    sizes, zoom = (
        f"{found:.3g} m a pixel, and the model was trained on {trained:.3g} m",
        found / trained,
    )
    if keep:
        notes.append(f"The resolution was kept at {sizes}.")
        return grid, window
    if zoom > _MAX_ENLARGEMENT or min(window[2:]) * zoom < _MIN_SIDE:
        cause = "lacks the detail" if zoom > 1 else "would have too few pixels at that size"
        raise ChangewiseError(
            f"{pair.before} has {sizes}, so it {cause}. Use other images or, if you have tested "
            "the model at this resolution, give --keep-resolution (keep_resolution=True in Python)."
        )
    # A whole factor keeps the pixels' edges, and so blurs least.
    whole = round(zoom) if zoom > 1 else 1 / round(1 / zoom)
    zoom = whole if abs(whole / zoom - 1) < _NEAR else zoom
    height, width = round(grid.height * zoom), round(grid.width * zoom)
    down, across = grid.height / height, grid.width / width
    top, bottom = (round(x / down) for x in (window.top, window.top + window.height))
    left, right = (round(x / across) for x in (window.left, window.left + window.width))
    notes.append(
        f"The images have {sizes}. They were resampled to that, and the results have "
        f"{right - left} x {bottom - top} px. --keep-resolution leaves them as they are."
    )
    at = moved(grid.transform, 0, 0, down, across)
    resampled = replace(grid, height=height, width=width, transform=at)
    return resampled, Window(top, left, bottom - top, right - left)
