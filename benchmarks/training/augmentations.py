"""Augment face crops with occlusion, webcam degradation and misalignment, which the whitening learns to suppress."""

import cv2
import numpy as np

from livefaces.detection.alignment import CROP_FACE_PIXELS, compute_head_depth
from livefaces.types import CROP_HEIGHT_PIXELS, CROP_WIDTH_PIXELS, Array, Image

# For each occluder: the direction from the crop's centre, in radians from the positive x axis, and the minimum and
# maximum distance of its edge from the centre, in pixels.
OCCLUDER_EDGES = ((-np.pi / 2, 18, 44), (np.pi / 2, 28, 50), (0, 12, 38))

PIXEL_ROWS, PIXEL_COLUMNS = np.indices((CROP_HEIGHT_PIXELS, CROP_WIDTH_PIXELS), np.float32)
# The coordinates of each pixel, in face sizes from the crop's centre
FACE_X = (PIXEL_COLUMNS - PIXEL_COLUMNS.mean()) / CROP_FACE_PIXELS
FACE_Y = (PIXEL_ROWS - PIXEL_ROWS.mean()) / CROP_FACE_PIXELS


def add_occlusion(crop: Image, rng: np.random.Generator) -> Image:
    """Return `crop` with a cloth texture of random brightness beyond a slightly rotated and curved edge."""
    direction_radians, min_distance, max_distance = OCCLUDER_EDGES[rng.integers(len(OCCLUDER_EDGES))]
    pixel_rows, pixel_columns = np.ogrid[:CROP_HEIGHT_PIXELS, :CROP_WIDTH_PIXELS]
    complex_coordinates = pixel_columns - CROP_WIDTH_PIXELS / 2 + 1j * (pixel_rows - CROP_HEIGHT_PIXELS / 2)
    rotated_coordinates = complex_coordinates * np.exp(-1j * rng.normal(direction_radians, 0.08))
    edge_distance_pixels = (
        rotated_coordinates.real
        - rng.uniform(min_distance, max_distance)
        + rng.normal(0, 0.003) * rotated_coordinates.imag**2
    )
    cloth_texture = cv2.GaussianBlur(rng.normal(0, rng.uniform(0, 15), crop.shape), (0, 0), rng.uniform(0.7, 2))
    occluder_opacity = np.clip(edge_distance_pixels / rng.uniform(0.5, 3), 0, 1)
    return np.clip(crop + occluder_opacity * (rng.uniform(10, 240) + cloth_texture - crop), 0, 255).astype(np.uint8)


def simulate_poor_webcam(crop: Image, rng: np.random.Generator) -> Image:
    """Return `crop` with random lighting, exposure, clipping, blur, noise, sharpening and JPEG compression."""
    image = crop * _render_shading(rng) * np.exp(0.12 * _generate_smooth_noise(rng, 3))
    target_grey_level = np.exp(rng.uniform(np.log(45), np.log(270)))
    image = target_grey_level * (image / image[20:100, 18:74].mean()) ** rng.uniform(0.7, 1.3)
    if rng.random() < 0.5:  # replace the background beside the cheeks and the jaw
        face_ellipse_radius = np.hypot(FACE_X / rng.uniform(0.38, 0.46), np.maximum(FACE_Y - 0.05, 0) / 0.52)
        background_mask = np.clip(25 * (face_ellipse_radius - 1), 0, 1)
        image += background_mask * (rng.uniform(10, 250) - image)
    image = cv2.GaussianBlur(np.minimum(image, rng.uniform(232, 255)), (0, 0), rng.uniform(0.3, 1.5))
    image += cv2.GaussianBlur(rng.normal(0, rng.uniform(0, 3.5), image.shape), (0, 0), 0.6)
    image += rng.uniform(0, 0.8) * (image - cv2.GaussianBlur(image, (0, 0), 1.2))
    jpeg_options = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(45, 95))]
    jpeg = cv2.imencode(".jpg", image.clip(0, 255).astype(np.uint8), jpeg_options)[1]
    return cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE)


def add_misalignment(crop: Image, rng: np.random.Generator) -> Image:
    """Return `crop` with a random shift, shear and elastic warp of one or two pixels."""
    coordinate_maps = [
        pixel_coordinates
        + CROP_FACE_PIXELS * (rng.normal(0, 0.022) * FACE_X + rng.normal(0, 0.022) * FACE_Y)
        + rng.normal(0, 0.9)
        + 0.6 * _generate_smooth_noise(rng, 4)
        for pixel_coordinates in (PIXEL_COLUMNS, PIXEL_ROWS)
    ]
    map_x, map_y = np.array(coordinate_maps, np.float32)
    return cv2.remap(crop, map_x, map_y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


def _render_shading(rng: np.random.Generator) -> Array:
    """Return the Lambertian shading of a random head shape under one directional light and ambient light."""
    head_depth = compute_head_depth(FACE_X * rng.uniform(0.95, 1.15), FACE_Y)
    eye_socket_depth = rng.uniform(0.02, 0.06) * _render_gaussian_pair(0.18, -0.11, 0.12, 0.07)
    lip_height = rng.uniform(0, 0.025) * _render_gaussian_pair(0, 0.28, 0.15, 0.05)
    cheekbone_height = rng.uniform(0, 0.03) * _render_gaussian_pair(0.22, 0.08, 0.1, 0.1)
    depth_map = head_depth - eye_socket_depth
    depth_map += lip_height + cheekbone_height
    slope_y, slope_x = np.gradient(CROP_FACE_PIXELS * cv2.GaussianBlur(depth_map, (0, 0), 2))
    surface_normals = np.dstack([-slope_x, -slope_y, np.ones_like(slope_x)])
    light_direction = np.array([rng.normal(0, 0.8), rng.normal(-0.3, 0.7), rng.random()])
    diffuse_intensity = (
        surface_normals @ light_direction / np.linalg.norm(surface_normals, axis=2) / np.linalg.norm(light_direction)
    )
    return (np.maximum(diffuse_intensity, 0) + rng.uniform(0.1, 0.6)) ** rng.uniform(0.36, 0.9)


def _render_gaussian_pair(x: float, y: float, width: float, height: float) -> Array:
    """Return a crop-sized map with Gaussian peaks at (−`x`, `y`) and (`x`, `y`). All arguments are in face sizes."""
    return np.exp(-(((np.abs(FACE_X) - x) / width) ** 2) - ((FACE_Y - y) / height) ** 2)


def _generate_smooth_noise(rng: np.random.Generator, column_count: int) -> Array:
    """Return Gaussian noise on a grid `column_count` cells wide, upsampled to the crop size."""
    noise = rng.normal(0, 1, (column_count + 1, column_count))
    return cv2.resize(noise, (CROP_WIDTH_PIXELS, CROP_HEIGHT_PIXELS), interpolation=cv2.INTER_CUBIC)
