"""The Haar face detector: the prefilter proposes candidates, the cascade votes, and the aligner verifies them.

The thresholds were tuned on the CMU-MIT scenes, scenes without faces, press photos and the tracking sequences.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from livefaces.detection import cascade
from livefaces.detection.alignment import Aligner
from livefaces.detection.cascade import MapFunction
from livefaces.detection.detector import HIGH_CONFIDENCE, MAX_FACES, Detection, Detector, ScanPass, is_unoccupied
from livefaces.detection.pose import Pose
from livefaces.detection.prefilter import MIN_PEAK_SCORE, Prefilter
from livefaces.detection.pyramid import Pyramid
from livefaces.types import Box


class ScoreThresholds(NamedTuple):
    """The prefilter scores above which a candidate advances to each more expensive stage."""

    # The linear template score above which a local maximum is scored by the prefilter's quadratic classifier.
    min_peak_score: float
    # The prefilter score above which a candidate is tested by `cascade.screen_candidates`.
    screening_score: float
    # The prefilter score above which a candidate skips screening and goes to `cascade.refine_candidate`.
    refinement_score: float
    # The prefilter score above which a candidate is aligned even if the cascade accepts no window.
    alignment_score: float
    # The ratio of image area to face area below which the cascade also scans every position, because the prefilter can
    # miss a face under a fringe of hair.
    exhaustive_scan_capacity: int


# The prefilter thresholds for photos and a video's first frame. Lower values find no more faces.
THOROUGH_THRESHOLDS = ScoreThresholds(
    min_peak_score=MIN_PEAK_SCORE,
    screening_score=-1.0,
    refinement_score=-0.1,
    alignment_score=0.4,
    exhaustive_scan_capacity=60,
)
# Compared with `THOROUGH_THRESHOLDS`, the fast thresholds halve the detection time and miss 2 to 3% more faces.
FAST_THRESHOLDS = ScoreThresholds(
    min_peak_score=-0.7,
    screening_score=-0.6,
    refinement_score=0.2,
    alignment_score=0.8,
    exhaustive_scan_capacity=16,
)
# The capacity (image area divided by face area) from which a scan always uses `FAST_THRESHOLDS`: about that of 40-pixel
# faces at 1080p. Scans for such small faces take most of a photo's detection time.
MAX_THOROUGH_CAPACITY = 1100
# The image area above which detection uses threads. On less, loading the cascade in each thread outweighs the gain.
MIN_PARALLEL_AREA_PIXELS = 4_000_000
# Minimum distance from a face's centre to the image border, in face sizes. Any nearer, and an eye is cut off.
BORDER_MARGIN_FRACTION = 0.15

# A face's verification score is the aligner's confidence plus `VOTE_WEIGHT` times the square root of its cascade votes.
VOTE_WEIGHT = 0.1
# The verification score that a tracked face must reach. A lower or higher value loses tracks when a hand or a book
# occludes the face.
REDETECTION_SCORE_THRESHOLD = 0.58
# The verification score that a new face must reach, before the adjustments in `_compute_score_threshold`.
NEW_FACE_SCORE_THRESHOLD = 0.69
# The decrease of the required verification score per unit of prefilter score, up to a prefilter score of 1.
PREFILTER_SCORE_WEIGHT = 0.08
# The increase of the required verification score just below another face, because a skull printed on a shirt outscores
# a real face under a cap.
TORSO_PENALTY = 0.2
# The increase of the required verification score per unit of log(image area / face area / `BASELINE_CAPACITY`), because
# each scanned position is a chance of a false positive.
CAPACITY_PENALTY = 0.06
BASELINE_CAPACITY = 25
# The increase of the required verification score with roll: most faces are upright, but false positives have any roll.
ROLL_PENALTY_PER_RADIAN = 0.2

# The minimum aligner confidence of a face, whatever its cascade votes, as printed text can get any number of votes.
MIN_CONFIDENCE = 0.28
# The confidence below which alignment may not enlarge a face box: under a fringe or a cap, the aligner drifts outwards
# to the whole head.
MIN_CONFIDENCE_TO_GROW = 0.5
# The largest accepted roll of a face. A larger roll is beyond the range that the aligner was trained on.
MAX_ROLL_RADIANS = 0.9


class Candidate(NamedTuple):
    """A possible face that has not been verified yet."""

    pose: Pose
    score_threshold: float  # the verification score that the candidate must reach
    requires_vote: bool = True  # whether the cascade must accept a window before the aligner runs


@dataclass(frozen=True)
class HaarDetector(Detector):
    """A `Detector` that combines a prefilter, OpenCV's Haar cascade and an aligner."""

    prefilter: Prefilter
    aligner: Aligner
    map_function: MapFunction = map  # maps over a large photo's candidates; a parallel map only saves time

    def search_region(
        self, pyramid: Pyramid, scan_pass: ScanPass, region: Box, occupied_boxes: Sequence[Box]
    ) -> list[Detection]:
        is_parallel = scan_pass.is_thorough and pyramid.width * pyramid.height > MIN_PARALLEL_AREA_PIXELS
        map_function = self.map_function if is_parallel else map
        candidates = self._select_candidates(pyramid, scan_pass, region, occupied_boxes, map_function)

        face_boxes = list(occupied_boxes)
        detections = []
        # The generator is lazy, so a serial map skips the candidates that overlap a face already added to `face_boxes`.
        remaining_candidates = (candidate for candidate in candidates if is_unoccupied(candidate.pose, face_boxes))
        verification_results = map_function(
            lambda candidate: (candidate, self._verify_candidate(pyramid, candidate)), remaining_candidates
        )
        for candidate, detection in verification_results:
            if len(face_boxes) >= MAX_FACES:
                break
            if detection and is_unoccupied(candidate.pose, face_boxes) and is_unoccupied(detection.pose, face_boxes):
                detections.append(detection)
                face_boxes.append(detection.pose.box)
        return detections

    def redetect_face(self, pyramid: Pyramid, expected_pose: Pose) -> tuple[Detection, bool]:
        detection = self._align_face(pyramid, expected_pose, is_refinement=True)
        if _passes_verification(pyramid, detection, REDETECTION_SCORE_THRESHOLD):
            return detection, True
        candidate = Candidate(_to_frontal_pose(expected_pose), REDETECTION_SCORE_THRESHOLD)
        if retried_detection := self._verify_candidate(pyramid, candidate):
            return retried_detection, True
        return detection, False

    def _select_candidates(
        self,
        pyramid: Pyramid,
        scan_pass: ScanPass,
        region: Box,
        occupied_boxes: Sequence[Box],
        map_function: MapFunction,
    ) -> list[Candidate]:
        """Return the candidates in `region` that are worth verifying, highest prefilter score first."""
        face_size = scan_pass.face_size
        border_margin_pixels = round(BORDER_MARGIN_FRACTION * face_size)
        region = region.intersect(
            Box(
                border_margin_pixels,
                border_margin_pixels,
                pyramid.width - 2 * border_margin_pixels,
                pyramid.height - 2 * border_margin_pixels,
            )
        )
        image_to_face_area_ratio = pyramid.width * pyramid.height / face_size**2
        is_thorough = scan_pass.is_thorough and image_to_face_area_ratio < MAX_THOROUGH_CAPACITY
        thresholds = THOROUGH_THRESHOLDS if is_thorough else FAST_THRESHOLDS

        prefilter_scores, pose_rows = self.prefilter.propose_candidates(
            pyramid, face_size, region, thresholds.min_peak_score
        )
        selected_candidate_mask = prefilter_scores > thresholds.refinement_score
        screening_mask = (thresholds.screening_score < prefilter_scores) & (
            prefilter_scores <= thresholds.refinement_score
        )
        selected_candidate_mask[screening_mask] = cascade.screen_candidates(
            pyramid, pose_rows[screening_mask], map_function
        )
        selected_poses = [Pose(*pose_row) for pose_row in pose_rows[selected_candidate_mask].tolist()]
        scored_poses = sorted(
            zip(prefilter_scores[selected_candidate_mask].tolist(), selected_poses, strict=True), reverse=True
        )
        if image_to_face_area_ratio < thresholds.exhaustive_scan_capacity:
            scanned_poses = cascade.scan_region(pyramid, face_size, region)
            scored_poses += [(thresholds.screening_score, pose) for pose in scanned_poses]

        torso_boxes = [face_box.get_region_below(2, 3) for face_box in occupied_boxes]
        return [
            Candidate(
                pose,
                score_threshold=_compute_score_threshold(pose, prefilter_score, image_to_face_area_ratio, torso_boxes),
                requires_vote=prefilter_score < thresholds.alignment_score,
            )
            for prefilter_score, pose in scored_poses
        ]

    def _verify_candidate(self, pyramid: Pyramid, candidate: Candidate) -> Detection | None:
        """Return the aligned face at `candidate`, or None if it fails verification."""
        initial_pose, vote_count = cascade.refine_candidate(pyramid, candidate.pose)
        if candidate.requires_vote and not vote_count:
            return None
        detection = self._align_face(pyramid, initial_pose)
        if not _passes_verification(pyramid, detection, candidate.score_threshold):
            return None
        # The candidate's size or roll may have been far off, so aligning again from the aligned pose often fits better.
        restart_pose, _ = cascade.refine_candidate(pyramid, _to_frontal_pose(detection.pose))
        second_detection = self._align_face(pyramid, restart_pose)
        return second_detection if second_detection.confidence > detection.confidence else detection

    def _align_face(self, pyramid: Pyramid, initial_pose: Pose, *, is_refinement: bool = False) -> Detection:
        pose, confidence = self.aligner.refine_pose(pyramid, initial_pose, is_refinement=is_refinement)
        if confidence < MIN_CONFIDENCE_TO_GROW:
            pose = pose._replace(size=min(pose.size, initial_pose.size))
        return Detection(pose, confidence)


def _compute_score_threshold(pose: Pose, prefilter_score: float, capacity: float, torso_boxes: Sequence[Box]) -> float:
    """Return the verification score that a new face at `pose` must reach."""
    capacity_penalty = CAPACITY_PENALTY * math.log(max(capacity / BASELINE_CAPACITY, 1))
    roll_penalty = ROLL_PENALTY_PER_RADIAN * abs(pose.roll)
    torso_penalty = 0 if is_unoccupied(pose, torso_boxes) else TORSO_PENALTY
    total_penalty = capacity_penalty + roll_penalty + torso_penalty
    return NEW_FACE_SCORE_THRESHOLD + total_penalty - PREFILTER_SCORE_WEIGHT * min(prefilter_score, 1)


def _passes_verification(pyramid: Pyramid, detection: Detection, score_threshold: float) -> bool:
    """Return whether `detection` reaches `score_threshold`. The lower its confidence, the more votes it needs."""
    if detection.confidence < MIN_CONFIDENCE or abs(detection.pose.roll) > MAX_ROLL_RADIANS:
        return False
    if detection.confidence >= HIGH_CONFIDENCE:
        return True
    score_deficit = max(score_threshold - detection.confidence, 0)
    return cascade.has_min_votes(pyramid, detection.pose, (score_deficit / VOTE_WEIGHT) ** 2)


def _to_frontal_pose(pose: Pose) -> Pose:
    """Return `pose` without yaw, pitch or stretch, which the cascade does not model."""
    return Pose(pose.x, pose.y, pose.size, pose.roll)
