"""Accuracy and file-format tests on the real photos and videos in LIVEFACES_DATA."""

import json
import re
import shutil
from itertools import permutations
from pathlib import Path

import av
import numpy as np
import pytest

from benchmarks import guesses as guess_benchmark
from benchmarks import teaching as teaching_benchmark
from benchmarks import video as video_benchmark
from benchmarks.datasets import load_bioid_crops
from livefaces import Config, Frame, Pipeline, open_video
from livefaces.enrolment.files import extract_photo_sample
from livefaces.enrolment.video import extract_video_samples
from livefaces.evaluation.dataset import list_dataset_photos, prepare_dataset
from livefaces.media.images import encode_jpeg
from livefaces.pretrained import load_thresholds
from livefaces.recognition.decision import DecisionPolicy
from livefaces.recognition.feature_extractor import FeatureBatch
from livefaces.recognition.model import Model
from tests.support.loopback import MjpegCamera
from tests.support.program import get_face_names, parse_result_lines, run_livefaces

AUDIO_SAMPLE_RATE_HZ = 8000
ENVELOPE_BIN_COUNT = 280  # the number of 10 ms bins in an audio amplitude envelope


def get_names_by_quadrant(result_line):
    """Return the face names in a 720p frame's JSON result, ordered upper left, upper right, lower left, lower right."""
    faces = sorted(result_line["faces"], key=lambda face: (face["box"][1] > 360, face["box"][0]))
    return [face["name"] for face in faces]


def compute_audio_envelope(path):
    """Return the summed audio amplitude in each 10 ms of the video at `path`, starting at its first video frame."""
    with av.open(path) as container:
        video_start_time = next(container.decode(video=0)).time
    with av.open(path) as container:
        resampler = av.AudioResampler("flt", "mono", AUDIO_SAMPLE_RATE_HZ)
        audio_frames = [
            resampled_frame for frame in container.decode(audio=0) for resampled_frame in resampler.resample(frame)
        ]
    waveform = np.concatenate([frame.to_ndarray()[0] for frame in audio_frames])
    sample_times = audio_frames[0].time - video_start_time + np.arange(len(waveform)) / AUDIO_SAMPLE_RATE_HZ
    bin_indices = (sample_times * 100).clip(0).astype(int)
    return np.bincount(bin_indices, np.abs(waveform), 400)[:ENVELOPE_BIN_COUNT]


def get_relative_times(frames):
    return [frame.time - frames[0].time for frame in frames]


@pytest.mark.accuracy
def test_four_faces_are_identified_in_file_and_in_stream(data_directory, talker_gallery):
    video_path = data_directory / "video/speed/four-faces-720p.mp4"
    expected_names = ["t01", "t02", None, None]
    completed_process = run_livefaces(
        "process", video_path, "--gallery", talker_gallery, "--results", "-", "--output", "o.mp4"
    )
    names_by_frame = [get_names_by_quadrant(line) for line in parse_result_lines(completed_process.stdout)]
    assert names_by_frame[12:] == [expected_names] * 366
    assert np.corrcoef(compute_audio_envelope(video_path), compute_audio_envelope("o.mp4"))[0, 1] > 0.99

    with open_video(video_path) as video:
        jpeg_frames = [encode_jpeg(frame.image, 85) for frame in video if frame.time < 3]
    with MjpegCamera(lambda time: jpeg_frames[int(time * 25) % 75]) as camera:
        completed_process = run_livefaces(
            "watch", camera.address, "--gallery", talker_gallery, "--no-window", "--duration", "2", "--results", "-"
        )
    assert get_names_by_quadrant(parse_result_lines(completed_process.stdout)[-1]) == expected_names


@pytest.mark.parametrize(("dataset_name", "min_accuracy", "min_tpir"), [("fei", 98, 85), ("lfw", 85, 40)])
@pytest.mark.accuracy
def test_accuracy_does_not_regress(data_directory, dataset_name, min_accuracy, min_tpir):
    (method_metrics,) = json.loads(run_livefaces("evaluate", data_directory / "faces" / dataset_name, "--json").stdout)[
        "methods"
    ]
    assert method_metrics["accuracy"] >= min_accuracy
    assert method_metrics["named"] >= min_tpir
    assert method_metrics["strangers_named"] <= 1
    assert method_metrics["wrong"] <= 0.5


@pytest.mark.accuracy
def test_photos_without_faces_give_at_most_two_detections_and_no_names(data_directory, talker_gallery):
    completed_process = run_livefaces("identify", data_directory / "no-faces", "--json", "--gallery", talker_gallery)
    detected_face_names = [
        name for line in parse_result_lines(completed_process.stdout) for name in get_face_names(line)
    ]
    assert detected_face_names in ([], [None], [None, None])


@pytest.mark.accuracy
def test_fpir_stays_low_among_similar_people_in_one_studio(data_directory, recogniser):
    dataset = prepare_dataset(list_dataset_photos(data_directory / "faces/jaffe"), detect=True, use_reference=True)
    faces_by_person = [
        [recogniser.feature_extractor.extract_features(*face_crops) for face_crops in person_crops]
        for person_crops in dataset.people.values()
    ]
    config = Config()
    for train_count in 1, 5:
        genuine_acceptances = []
        impostor_acceptances = []
        for enrolled_faces in faces_by_person:
            gallery = {"She": FeatureBatch.from_features(enrolled_faces[:train_count])}
            model = Model.fit(gallery, {}, config, load_thresholds(config))
            decision_policy = DecisionPolicy(model.names, [], config)
            for probe_faces in faces_by_person:
                acceptance_flags = genuine_acceptances if probe_faces is enrolled_faces else impostor_acceptances
                acceptance_flags.extend(
                    bool(decision_policy.decide_match(model.score_face(probe)).name) for probe in probe_faces[5:]
                )
        assert np.mean(genuine_acceptances) > 0.6
        assert np.mean(impostor_acceptances) <= 0.004


@pytest.mark.accuracy
def test_fpir_stays_low_after_many_teachings(data_directory):
    teaching_results = teaching_benchmark.measure_repeated_teaching(
        teaching_benchmark.load_takes(data_directory, "days"), Config()
    ).values()
    assert min(result.sample_count for result in teaching_results) >= 250
    assert max(result.fpir for result in teaching_results) <= 0.5
    assert min(result.tpir for result in teaching_results) >= 90


@pytest.mark.accuracy
def test_strangers_in_photos_rarely_get_a_guess(data_directory):
    recogniser = guess_benchmark.create_caching_recogniser(Config())
    impostor_outcomes, genuine_outcomes = guess_benchmark.measure_photos(load_bioid_crops(data_directory), recogniser)
    assert impostor_outcomes.any(axis=1).mean() <= 0.005
    assert genuine_outcomes.any(axis=1).mean() >= 0.25


@pytest.mark.accuracy
def test_strangers_in_video_rarely_get_a_guess(data_directory):
    clip_paths = sorted(data_directory.glob("video/days/*/day[12]*.mp4"))
    recogniser = guess_benchmark.enrol_clip(guess_benchmark.create_caching_recogniser(Config()), clip_paths[0])
    impostor_clip_paths = [clip for clip in clip_paths if clip.parent != clip_paths[0].parent]
    assert np.mean([any(guess_benchmark.observe_clip(recogniser, clip)) for clip in impostor_clip_paths]) <= 0.15


@pytest.mark.accuracy
def test_truncated_faces_are_neither_enrolled_nor_matched(data_directory):
    truncated_faces_directory = data_directory / "awkward-files/half-out"
    run_livefaces("enroll", "Half", truncated_faces_directory / "one-person", "--yes", expected_exit_code=1)
    shutil.copytree(truncated_faces_directory / "one-person", "gallery/Half")
    result_lines = parse_result_lines(
        run_livefaces("identify", truncated_faces_directory / "strangers", "--json").stdout
    )
    assert len(result_lines) == 12
    assert not any(name for line in result_lines for name in get_face_names(line))


@pytest.mark.accuracy
def test_different_people_two_seconds_apart_get_different_stranger_numbers(data_directory):
    completed_process = run_livefaces(
        "process", data_directory / "awkward-files/two-men-two-seconds-apart.mp4", "--visits", "visits.csv"
    )
    assert re.findall(r"Stranger \d", completed_process.stdout) == ["Stranger 1", "Stranger 2"]


@pytest.mark.parametrize("gap_seconds", [0, 1, 3.9])
@pytest.mark.accuracy
def test_consecutive_different_people_never_share_track(data_directory, gap_seconds):
    video_paths = [min(directory.iterdir()) for directory in sorted(data_directory.glob("video/signers/*/"))]
    for first_path, second_path in permutations(video_paths, 2):
        assert not video_benchmark.has_shared_track(first_path, second_path, gap_seconds)


@pytest.mark.accuracy
def test_lookalike_in_same_room_stays_unknown(data_directory):
    video_paths = sorted((data_directory / "video/signers").glob("[AB]/*"))
    tpir_by_person, wrong_name_count = video_benchmark.run_trial(
        [data_directory / "video/signers/A/no.mkv"], video_paths
    )
    assert tpir_by_person["A"] >= 70
    assert wrong_name_count == 0


@pytest.mark.parametrize("sequence_name", ["david", "faceocc2"])
@pytest.mark.accuracy
def test_tracking_survives_lighting_changes_and_occlusion(data_directory, sequence_name):
    assert video_benchmark.compute_tracking_accuracy(data_directory / "video/tracking" / f"{sequence_name}.mp4") >= 90


@pytest.mark.accuracy
def test_name_does_not_carry_over_scene_cut(data_directory, talker_gallery):
    recogniser = Pipeline.from_gallery(talker_gallery).recogniser
    frames_by_name = {
        path.parent.name: video_benchmark.read_frames(path)[:12]
        for path in sorted(data_directory.glob("video/talkers/*/1.mp4"))
    }
    for first_name, second_name in permutations(frames_by_name, 2):
        if first_name not in ("t01", "t02"):  # only t01 and t02 are enrolled in the gallery
            continue
        pipeline = Pipeline(recogniser)
        spliced_frames = frames_by_name[first_name] + frames_by_name[second_name][:4]
        faces_by_frame = [
            pipeline.process(Frame.of(frame.image, frame_index, frame_index / 25))
            for frame_index, frame in enumerate(spliced_frames)
        ]
        assert faces_by_frame[11][0].name == first_name
        assert {face.name for faces in faces_by_frame[12:] for face in faces} <= {second_name, None}


@pytest.mark.accuracy
def test_common_photo_formats_are_identified_and_yield_samples(data_directory, talker_gallery):
    photo_paths = sorted((data_directory / "ordinary-files/photos").iterdir())
    completed_process = run_livefaces("identify", *photo_paths, "--json", "--gallery", talker_gallery)
    assert [get_face_names(line) for line in parse_result_lines(completed_process.stdout)] == [["t01"]] * 16
    recogniser = Pipeline.from_gallery(talker_gallery).recogniser
    face_crops = [extract_photo_sample(path, recogniser).crop for path in photo_paths]
    assert {recogniser.decision_policy.decide_match(recogniser.score_crop(crop)).name for crop in face_crops} == {"t01"}


@pytest.mark.accuracy
def test_common_video_formats_keep_frames_timing_and_audio(data_directory, talker_gallery):
    input_paths = sorted((data_directory / "ordinary-files/videos").iterdir())
    completed_process = run_livefaces("process", *input_paths, "--gallery", talker_gallery)
    assert completed_process.stdout.count("t01: 0:00.0-") == len(input_paths) == 7
    recogniser = Pipeline.from_gallery(talker_gallery).recogniser
    for input_path in input_paths:
        output_path = f"{input_path.stem}.faces.mp4"
        with open_video(input_path) as input_video, open_video(output_path) as output_video:
            input_frames = list(input_video)
            output_frames = list(output_video)
            assert get_relative_times(output_frames) == pytest.approx(get_relative_times(input_frames), abs=0.002)
            assert output_video.duration == pytest.approx(input_video.duration or input_video.end_time, abs=0.1)
            assert output_frames[0].grey.shape == (288, 360)
        if "sans son" not in input_path.name:  # the file named "sans son" has no audio track
            input_envelope = compute_audio_envelope(input_path)
            output_envelope = compute_audio_envelope(output_path)
            cross_correlation = np.correlate(input_envelope - input_envelope.mean(), output_envelope, "full")
            zero_lag_index = ENVELOPE_BIN_COUNT - 1
            assert abs(cross_correlation.argmax() - zero_lag_index) <= 2, input_path
        assert len(extract_video_samples(input_frames, recogniser).samples) >= 15


@pytest.mark.accuracy
def test_each_corrupt_file_is_reported_in_one_line(data_directory, talker_gallery):
    corrupt_paths = sorted((data_directory / "ordinary-files/broken").iterdir())
    completed_process = run_livefaces("process", *corrupt_paths, "--gallery", talker_gallery, expected_exit_code=1)
    stderr_lines = completed_process.stderr.splitlines()
    assert len(stderr_lines) == 5  # one line for each of the four corrupt files, and one for the saved video
    error_lines = [line for line in stderr_lines if "broken" in line]
    error_lines.sort(key=lambda line: line.split("broken")[-1])  # sort the error lines by the name of the corrupt file
    assert [path.name in line for path, line in zip(corrupt_paths, error_lines, strict=True)] == [True] * 4
    assert error_lines[0].endswith("only sound")
    assert "warning" in error_lines[1]
    assert "t01" in completed_process.stdout
    assert [path.name for path in Path().iterdir()] == ["cut-short.faces.mp4"]
