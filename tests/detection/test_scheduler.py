"""Tests of the scan passes (face searches at one face size) that `ScanScheduler` schedules for video frames."""

from collections import Counter

import numpy as np
import pytest

from livefaces import Box
from livefaces.detection.detector import SCAN_SCALE_FACTOR, compute_face_sizes
from livefaces.detection.pyramid import Pyramid
from livefaces.detection.scheduler import FULL_SCAN_INTERVAL_SECONDS, ScanScheduler

FRAME_HEIGHT = 480
FRAME_WIDTH = 640
FRAME_BOX = Box(0, 0, FRAME_WIDTH, FRAME_HEIGHT)
FACE_SIZES = compute_face_sizes(FRAME_HEIGHT, FRAME_WIDTH, None)
BACKGROUND_IMAGE = np.full((FRAME_HEIGHT, FRAME_WIDTH), 90, np.uint8)


def render_bright_box(box, is_visible):
    """Return `BACKGROUND_IMAGE`, with `box` drawn on it as a bright rectangle if `is_visible`."""
    if not is_visible:
        return BACKGROUND_IMAGE
    image = BACKGROUND_IMAGE.copy()
    image[box.slices] = 200
    return image


def collect_passes(render_image, duration_seconds, frame_rate=25, tracked_boxes=(), scheduler=None, start_time=0):
    """Return (time, scan pass, region) for every pass that is scheduled on the frames `render_image(time)`."""
    scheduler = scheduler or ScanScheduler(FRAME_HEIGHT, FRAME_WIDTH, None)
    scheduled_passes = []
    for frame_time in np.arange(start_time, start_time + duration_seconds, 1 / frame_rate):
        frame_interval_seconds = 1 / frame_rate if frame_time else 0
        due_passes = scheduler.get_due_passes(
            Pyramid(render_image(frame_time)), frame_time, frame_interval_seconds, tracked_boxes
        )
        scheduled_passes += [(frame_time, scan_pass, region) for scan_pass, region in due_passes]
    return scheduled_passes


def is_pass_for_size(scan_pass, face_size):
    return 1 / SCAN_SCALE_FACTOR < scan_pass.face_size / face_size < SCAN_SCALE_FACTOR


def test_first_frame_is_scanned_thoroughly_and_sensor_noise_triggers_no_scan():
    rng = np.random.default_rng(0)
    noisy_images = [(BACKGROUND_IMAGE + rng.normal(0, 6, BACKGROUND_IMAGE.shape)).astype(np.uint8) for _ in range(7)]
    scheduled_passes = collect_passes(lambda time: noisy_images[round(25 * time) % 7], 5)
    assert scheduled_passes == [(0, (face_size, True), FRAME_BOX) for face_size in FACE_SIZES]


def test_static_scene_is_rescanned_after_full_scan_interval():
    scheduled_passes = collect_passes(lambda time: BACKGROUND_IMAGE, FULL_SCAN_INTERVAL_SECONDS + 2, 5)
    rescanned_sizes_and_regions = [
        (scan_pass.face_size, region) for time, scan_pass, region in scheduled_passes if time
    ]
    assert sorted(rescanned_sizes_and_regions, reverse=True) == [(face_size, FRAME_BOX) for face_size in FACE_SIZES]


@pytest.mark.parametrize("frame_rate", [1, 2, 5, 25, 60])
@pytest.mark.parametrize(("face_size", "max_latency_seconds"), [(44, 0.85), (150, 0.25)])
@pytest.mark.parametrize("entry_time", [1, 2, 3])
def test_change_is_scanned_promptly_and_only_near_its_size_and_position(
    frame_rate, face_size, max_latency_seconds, entry_time
):
    face_box = Box(400, 100, face_size, face_size)
    scheduled_passes = collect_passes(
        lambda time: render_bright_box(face_box, time >= entry_time), entry_time + 3, frame_rate
    )
    passes_after_first_frame = scheduled_passes[len(FACE_SIZES) :]
    passes_near_face_size = [
        (time, region) for time, scan_pass, region in passes_after_first_frame if is_pass_for_size(scan_pass, face_size)
    ]
    # The changed region is scanned once at each of the two scan sizes nearest to `face_size`, and not again.
    assert len(passes_near_face_size) == 2
    first_pass_time, _ = passes_near_face_size[0]
    assert first_pass_time - entry_time <= max_latency_seconds
    for _, region in passes_near_face_size:
        assert region.compute_overlap(face_box.scale_about_centre(0.3)) == 1
        assert region.width < 2 * face_size
    assert max(scan_pass.face_size for _, scan_pass, _ in passes_after_first_frame) < 3 * face_size


def test_change_inside_tracked_face_triggers_no_scan():
    face_box = Box(200, 200, 100, 100)
    scheduled_passes = collect_passes(
        lambda time: render_bright_box(face_box, int(3 * time) % 2), 3, tracked_boxes=[face_box]
    )
    assert len(scheduled_passes) == len(FACE_SIZES)


@pytest.mark.parametrize("entry_time", np.arange(1, 2.6, 0.2))
def test_new_face_beside_or_in_front_of_tracked_person_is_scanned_promptly(entry_time):
    def measure_latency(face_box):
        scheduled_passes = collect_passes(
            lambda time: render_bright_box(face_box, time >= entry_time), 5, tracked_boxes=[Box(100, 50, 100, 100)]
        )
        first_pass_time = next(
            time for time, scan_pass, _ in scheduled_passes if time and is_pass_for_size(scan_pass, 100)
        )
        return first_pass_time - entry_time

    assert measure_latency(Box(220, 50, 100, 100)) <= 0.25
    assert measure_latency(Box(100, 250, 100, 100)) <= 1.05


def test_moving_camera_makes_only_smallest_sizes_skip_passes():
    noise_image = np.random.default_rng(0).integers(0, 255, (27, 48), np.uint8).repeat(40, 0).repeat(40, 1)
    scheduler = ScanScheduler(1080, 1920, None)
    scheduled_passes = collect_passes(
        lambda time: np.roll(noise_image, round(200 * time), 1), 6.5, 5, scheduler=scheduler
    )
    pass_count_by_face_size = Counter(round(scan_pass.face_size) for time, scan_pass, _ in scheduled_passes if time)
    assert (pass_count_by_face_size[40], pass_count_by_face_size[113], pass_count_by_face_size[226]) == (2, 4, 16)


def test_reset_reference_frames_rescans_whole_frame_at_every_size():
    scheduler = ScanScheduler(FRAME_HEIGHT, FRAME_WIDTH, None)
    collect_passes(lambda time: BACKGROUND_IMAGE, 1, scheduler=scheduler)
    scheduler.reset_reference_frames()
    scheduled_passes = collect_passes(lambda time: BACKGROUND_IMAGE, 2, scheduler=scheduler, start_time=1)
    rescanned_sizes_and_regions = [(scan_pass.face_size, region) for _, scan_pass, region in scheduled_passes]
    assert sorted(rescanned_sizes_and_regions, reverse=True) == [(face_size, FRAME_BOX) for face_size in FACE_SIZES]
