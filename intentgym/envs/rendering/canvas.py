"""The drawing surface of the viewers. It needs no display."""

import functools
from collections.abc import Iterable
from typing import Any, SupportsFloat

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

Color = tuple[int, int, int]
Pixel = tuple[float, float]

BACKGROUND_COLOR, FOREGROUND_COLOR, MUTED_COLOR, TRAJECTORY_COLOR = (
    (252, 252, 250),
    (40, 44, 52),
    (205, 208, 214),
    (110, 116, 128),
)
# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, GREEN, PINK, AMBER, ALARM_COLOR = (0, 114, 178), (0, 158, 115), (204, 121, 167), (230, 159, 0), (213, 94, 0)

SUPERSAMPLING_FACTOR = 2
"""Pillow doesn't antialias, so images are drawn at this scale and then reduced. A `Pixel` is at this scale."""


class Canvas:
    """An image with world coordinates: y is up, lengths are in metres, and (0, 0) is at the pixel `origin`."""

    def __init__(self, size: tuple[int, int], origin: Pixel, pixels_per_m: SupportsFloat) -> None:
        self.image, self._origin = Image.new("RGB", size, BACKGROUND_COLOR), origin
        self.image_draw = ImageDraw.Draw(self.image)
        self.pixels_per_m = float(pixels_per_m)

    def convert_to_pixel(self, point_m: Any) -> Pixel:
        x, y = self._origin
        return x + float(point_m[0]) * self.pixels_per_m, y - float(point_m[1]) * self.pixels_per_m

    def convert_to_point_m(self, pixel: Pixel) -> NDArray[np.float64]:
        """Invert `convert_to_pixel`."""
        return np.subtract(pixel, self._origin) * (1, -1) / self.pixels_per_m

    def draw_circle(self, center_m: Any, radius_m: float, **style: Any) -> None:
        self.image_draw.circle(self.convert_to_pixel(center_m), radius_m * self.pixels_per_m, **style)

    def draw_line(self, points_m: Iterable[Any], color: Color, width: int) -> None:
        self.image_draw.line([self.convert_to_pixel(point) for point in points_m], color, width)

    def draw_text(
        self, position: Pixel, text: str, color: Color = FOREGROUND_COLOR, size: int = 26, **style: Any
    ) -> None:
        self.image_draw.text(position, text, color, _load_font(size), **style)

    def to_rgb_array(self) -> NDArray[np.uint8]:
        return np.array(self.image.reduce(SUPERSAMPLING_FACTOR))


@functools.cache
def _load_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
