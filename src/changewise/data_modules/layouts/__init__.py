"""Finds pairs in folders of images, by what the folders and files are called.

`names` knows the usual words. `grouping` sorts a root's files into groups and roles, `pairing`
matches each group's files by name, and `reading` makes pairs of them. `lists` reads list files,
and `polygons` tells labels from other JSON.
"""

from changewise.data_modules.layouts.names import FolderNames
from changewise.data_modules.layouts.reading import (
    Listing,
    missing_labels,
    possible_dates,
    read_layout,
    read_published,
)

__all__ = [
    "FolderNames",
    "Listing",
    "missing_labels",
    "possible_dates",
    "read_layout",
    "read_published",
]
