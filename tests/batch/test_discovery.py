"""Test the discovery of videos in directories, and the names of their annotated copies."""

import shutil
from pathlib import Path

import pytest

from livefaces import Batch, LivefacesError, open_video
from livefaces.batch.discovery import InputVideo, get_annotated_paths, list_videos
from livefaces.media.images import encode_jpeg
from tests.support.scenes import ADA, render_scene, render_single_face, save_photo


@pytest.mark.usefixtures("video_directory")
def test_directory_search_lists_each_video_once_and_skips_other_files():
    Path("videos/notes.txt").write_text("Monday\n" * 500)
    Path("videos/code.ts").write_text("export {}\n")
    Path("videos/list.m3u8").write_text("#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:1,\na/cam.mp4\n#EXT-X-ENDLIST\n")
    save_photo(Path("videos/photo.png"), render_single_face(ADA))
    for file_name in "a/cam.faces.mp4", "a/._cam.mp4", "a/cam.LRV", "no suffix":
        shutil.copy("videos/a/cam.mp4", f"videos/{file_name}")
    Path("videos/z.mp4").symlink_to("a/cam.mp4")
    Path("videos/damaged.MP4").touch()
    assert Batch(["videos", "videos/b"]).sources == [
        "videos/a/cam.mp4",
        "videos/b/ada.mkv",
        "videos/b/cam.mp4",
        "videos/damaged.MP4",
        "videos/no suffix",
    ]
    Path("empty").mkdir()
    with pytest.raises(LivefacesError, match="empty: there is no video"):
        Batch("empty")


def test_annotated_paths_are_unique_ignoring_case():
    annotated_paths = get_annotated_paths(InputVideo("", stem) for stem in ("a", "a", "a-2", "A"))
    assert [path.name.split(".")[0] for path in annotated_paths] == ["a", "a-2", "a-2-2", "A-3"]


def test_recycle_bins_are_skipped_and_broken_symlinks_are_logged(clip_path, caplog):
    for directory_name in "kept", "#recycle", "@Recycle", "$RECYCLE.BIN", "kept/#snapshot":
        Path("nas", directory_name).mkdir(parents=True)
        shutil.copy(clip_path, f"nas/{directory_name}/a.mp4")
    Path("nas/dead.mp4").symlink_to("gone.mp4")
    Path("nas/loop").symlink_to("loop")
    assert [video.source for video in list_videos(["nas"], [])] == ["nas/kept/a.mp4"]
    message_prefixes = [message.partition(": a link")[0] for message in caplog.messages]
    assert message_prefixes == ["skipped nas/dead.mp4", "skipped nas/loop"]


@pytest.mark.parametrize("file_name", ["door.mjpeg", "door.MJPG"])
def test_raw_mjpeg_stream_is_listed_as_a_video(file_name):
    Path(file_name).write_bytes(encode_jpeg(render_scene(shape=(48, 64))) * 10)
    (input_video,) = list_videos(["."], [])
    with open_video(input_video.source) as video:
        assert len(list(video)) == 10
