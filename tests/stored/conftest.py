import cv2
import pytest


@pytest.fixture
def pinned_pixels():
    """For figures that were pinned on generated scenes, which OpenCV resamples and blurs."""
    if tuple(map(int, cv2.__version__.split(".")[:2])) < (5, 1):
        pytest.skip("before 5.1, OpenCV rounds some pixels of the generated scenes another way")
