"""Tests of the `explain` command and function, which plot why a face was or was not recognised."""

from pathlib import Path

import cv2
import matplotlib
import numpy as np
import pytest

from livefaces import LivefacesError, People, explain, read_photo
from tests.support.program import run_livefaces
from tests.support.scenes import ADA, STRANGER, render_single_face, save_photo


@pytest.mark.slow
def test_explain_command_saves_figures_and_prints_verdict(shared_gallery, tmp_path):
    run_livefaces("explain", "--gallery", shared_gallery)
    photo_path = save_photo(tmp_path / "p.png", render_single_face(STRANGER))
    explain_process = run_livefaces("explain", photo_path, "--gallery", shared_gallery)
    assert explain_process.stdout.startswith("Unknown (distance): distance to")
    model_figure = read_photo("livefaces-explain.png")
    face_figure = read_photo("livefaces-explain-2.png")
    assert face_figure.shape[0] > model_figure.shape[0]
    assert np.std(cv2.cvtColor(model_figure, cv2.COLOR_BGR2GRAY)) > 30


def test_explain_agrees_with_identify_and_restores_plot_style(shared_gallery):
    people = People(shared_gallery)
    image = render_single_face(ADA)
    explanation = explain(people, image)
    assert explanation.match == people.recogniser.identify(image)[0].match
    assert explanation.verdict.startswith("Ada: distance to Ada")
    assert explanation.face_count == 1
    assert matplotlib.rcParams["axes.spines.top"]  # True by default; False if the livefaces style is still set
    Path("mine.png").write_text("mine")
    with pytest.raises(LivefacesError, match="exists already"):
        explanation.save("mine.png")
    with pytest.raises(LivefacesError, match="no face"):
        explain(people, np.zeros_like(image))
