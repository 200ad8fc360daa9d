"""The tuning parameters of the tracker."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True, slots=True)
class TrackerParameters:
    """The thresholds, timeouts and rates that a `Tracker` and its tracks use.

    The suffix of a field gives its unit. Durations are measured on frame timestamps. A `_correlation` is the normalised
    cross-correlation of two patches, at most 1. An `_overlap` is the fraction of the smaller of two boxes that the
    other covers. A `_threshold_factor` multiplies the similarity that a name requires. `_pixels` are those of the
    template patch, in which a face is 22 pixels wide, unless the field says otherwise.
    """

    # Association of detections with tracks. The overlaps were tuned on crossing faces.

    max_frame_interval_seconds: float = 1.5
    """The gap between two frames from which all tracks are lost and the frame is scanned from scratch."""
    reid_window_seconds: float = 4.0
    """The time after a track is lost during which a re-identified face gets the same track ID."""
    swap_risk_overlap: float = 0.1
    """The box overlap above which either of two faces could take over the other's track."""
    association_overlap: float = 0.3
    """The box overlap from which a detection may belong to a track whose face is not currently localised."""
    duplicate_track_overlap: float = 0.6
    """The box overlap from which two tracks follow the same face, so one is dropped."""

    # The track lifetime, appearance and interval parameters were tuned on the `signers` video data set and the
    # tracking sequences.

    box_timeout_seconds: float = 0.35
    """How long a track's box is still reported after its face was last visible."""
    occlusion_timeout_seconds: float = 2.0
    """How long a track is kept at its position after its face was last visible."""
    name_timeout_seconds: float = 3.0
    """How long a name is still reported after the track's last matched observation."""
    max_age_seconds: float = 10.0
    """The time since the last matched observation after which a confirmed track that is not localised is dropped."""

    # Thresholds on a face's appearance, relative to its patch at the last matched observation.

    unoccluded_half_correlation: float = 0.94
    """The patch correlation above which one half of the face counts as not covered by an occluder such as a hand."""
    same_face_correlation: float = 0.9
    """The correlation with the last matched patch above which a patch shows the same face; others rarely reach it."""
    stable_correlation: float = 0.85
    """The correlation with the last matched patch above which recognising the face again adds little information."""
    redetection_correlation: float = 0.75
    """The correlation with the last matched patch below which the face must be redetected and recognised again."""
    visible_correlation: float = 0.55
    """The correlation with the last matched patch above which a turned or partly occluded face counts as visible."""
    min_visible_confidence: float = 0.22
    """The detector confidence above which an unverified detection keeps a track's box, but not its name."""
    pose_drift_penalty_factor: float = 0.5
    """The confidence that an unverified detection loses per unit of drift in log scale and roll."""

    # Intervals between the observations of a track. An observation redetects and recognises the face.

    new_face_recognition_interval_seconds: float = 0.06
    """The time between recognition attempts during the first `warmup_seconds` of a valid face without a name."""
    redetection_retry_interval_seconds: float = 0.2
    """The time between redetection attempts while a face's appearance has changed and the face is not matched."""
    unknown_face_recognition_interval_seconds: float = 0.25
    """The time between recognition attempts for a face without a name."""
    named_face_recognition_interval_seconds: float = 0.5
    """The time between recognition attempts for a named face."""
    stable_face_recognition_interval_seconds: float = 1.0
    """The time between recognition attempts for a face above `stable_correlation`, if named or unlike everyone."""

    # Identification of a track. The parameters were tuned on the `talkers` and `signers` video data sets.

    fusion_window_seconds: float = 1.2
    """The length of the sliding time window whose observations' scores are averaged to decide a track's name."""
    min_fused_observation_count: int = 2
    """The minimum number of observations to average, if available, even from before `fusion_window_seconds`."""
    max_observation_count: int = 8
    """The number of recent observations that a track stores, with which a returning face is compared."""
    warmup_seconds: float = 0.4
    """The time over which a new track's similarity threshold factor falls from `initial_threshold_factor` to 1."""
    initial_threshold_factor: float = 1.25
    """The factor on the similarity threshold at a track's first observation that passes the quality check."""
    single_observation_threshold_factor: float = 1.17
    """The factor on the similarity threshold at which one observation alone verifies a name."""
    threshold_factor_per_log_age: float = 0.04
    """The threshold factor's increase per unit of log(1 + track age in seconds), as impostors get more attempts."""
    retention_threshold_factor: float = 0.6
    """The reduced factor on the similarity threshold at which a track keeps an accepted name in poorer frames."""
    retention_grace_seconds: float = 2.0
    """How long a track keeps its name after the name was last accepted, even if the face fails re-identification."""

    # Template tracking. The correlations were tuned on the tracking sequences, and on scene cuts between videos of
    # different speakers in one studio.

    template_time_constant_seconds: float = 0.3
    """The time constant with which the template adapts to a new appearance."""
    anchor_weight_fraction: float = 0.4
    """The weight of the last matched patch in the template, which stops it from drifting with an occluder."""
    min_search_radius_pixels: float = 6
    """The base radius of the template search, to which the distance covered at the maximum speed is added."""
    max_speed_pixels_per_second: float = 90
    """The fastest face motion that template matching follows; the default is about four face sizes per second."""
    roll_step_radians: float = 0.06
    """The change of a face's roll angle that template matching tries in one frame."""
    static_contrast_fraction: float = 0.12
    """The RMS change, as a fraction of a face's contrast, below which the face is static: a shift of about 1%."""
    min_match_correlation: float = 0.3
    """The correlation at or below which the best template match is due to chance, so the pose is left unchanged."""
    roll_search_correlation: float = 0.7
    """The correlation with the last matched patch below which a change of roll is tried."""
    min_roll_gain_correlation: float = 0.02
    """The gain in patch correlation above which a change of the face's roll angle is accepted."""
    smooth_patch_correlation: float = 0.9
    """The correlation between a face's patches in consecutive frames above which the change counts as smooth."""
    smooth_half_correlation: float = 0.95
    """The frame-to-frame correlation of a face patch's least changed half above which the change counts as smooth."""
    scene_cut_half_correlation: float = 0.72
    """The frame-to-frame correlation that half of a face keeps after a hand or a head turn, but not a scene cut."""

    # Smoothing of the reported box, which approaches the face at a rate that grows with its error. Tuned visually.

    box_base_rate_per_second: float = 2
    """The rate at which the smoothed box approaches the face when its position or size error is zero."""
    box_error_gain_per_second: float = 8000
    """The increase of the box smoothing rate per unit of squared box error, with the error in face sizes."""
    box_size_error_factor: float = 0.2
    """The weight of a size error relative to a position error, since size is measured less precisely."""

    # Distinguishing a person from a picture of one. The shifts were tuned on the stillest seated people, and on dark
    # and half-covered portraits: see benchmarks/visits.py.

    min_motion_correlation: float = 0.7
    """The correlation with the reference patch at or below which a face's shift cannot be measured."""
    min_shift_fraction: float = 0.0015
    """The smallest shift that counts as motion, as a fraction of the face size."""
    shift_uncertainty_fraction: float = 0.4
    """The increase of `min_shift_fraction` per unit of (1 − correlation)², since a poorer match is less precise."""
    camera_jitter_pixels: float = 0.2
    """The shift in frame pixels that compression and camera shake can cause, added to the motion threshold."""
    min_pose_change_fraction: float = 0.15
    """The pose change, as a fraction of the face size, above which a face has moved if no shift can be measured."""
    picture_delay_seconds: float = 4.0
    """The time after which a face that has never moved is classified as a picture."""
    motion_check_pause_seconds: float = 20.0
    """How long motion detection is skipped for a face after the face has moved."""
    motion_timeout_seconds: float = 120.0
    """How long a face counts as a person after it moves. The time is finite, as a bumped camera moves pictures too."""

    # Detecting a frozen stream. The changes are RMS grey levels of a coarse face patch. On three clips, key frames of
    # H.264 changed a repeated picture by up to 1.5 (at CRF 35).

    max_frozen_change_levels: float = 2.0
    """The largest RMS change of a face patch, in grey levels, at which the face counts as frozen."""
    max_frozen_contrast_fraction: float = 0.1
    """The cap on `max_frozen_change_levels` as a fraction of the face's contrast, because a dark face changes less."""
    freeze_delay_seconds: float = 1.0
    """The time without a pixel change after which a face must be matched again, as it may have left in the freeze."""


DEFAULT_PARAMETERS = TrackerParameters()
