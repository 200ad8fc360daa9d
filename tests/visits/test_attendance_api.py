"""Tests of the HTTP API for the attendance sheet, its person-by-day grid and the visits that need user review."""

import pytest

from tests.support.web_app import EMPTY_CAMERA_SCRIPTS, run_web_app
from tests.visits.helpers import YESTERDAY, get_noon_timestamp, insert_known_people, replace_visits


@pytest.mark.slow
def test_sheet_grid_and_review_routes_agree(history):
    noon_timestamp = get_noon_timestamp(1)
    replace_visits(
        history,
        ("=Cy", noon_timestamp, noon_timestamp + 1800),
        (None, noon_timestamp + 9, noon_timestamp + 20),
        (None, noon_timestamp, noon_timestamp + 5, "hall"),
    )
    insert_known_people(history, noon_timestamp, "Ada", "Ben")
    history.execute_transaction(
        "INSERT INTO details VALUES ('v2', 0, NULL, 1); INSERT INTO guesses VALUES ('v2', 'Ada')"
    )
    query_string = f"?since={YESTERDAY}&until={YESTERDAY}"
    with run_web_app(EMPTY_CAMERA_SCRIPTS) as client:

        def list_reviews(camera=""):
            visits = client.get_json(f"/api/review?day={YESTERDAY}&camera={camera}")["visits"]
            return [(visit["id"], visit["is_motionless"], visit["guess"]) for visit in visits]

        assert list_reviews() == [("v2", True, "Ada"), ("v1", False, None)]
        assert list_reviews("door") == [("v1", False, None)]
        assert client.send_request("POST", "/api/visits/v1/visitor")[0] == 200

        sheet_json = client.get_json("/api/attendance" + query_string)
        assert [line["status"] for line in sheet_json["lines"]] == ["present", "unconfirmed", "absent"]
        assert sheet_json["days"] == [{"date": str(YESTERDAY), "camera_seconds": None, "review_count": 1}]
        assert (sheet_json["names"], sheet_json["notice"]) == (["=Cy", "Ada", "Ben"], None)
        assert sheet_json["grid"]["rows"][0] == ["=Cy", "0.50", "1", "0.50"]
        assert client.get_json(f"/api/attendance.csv{query_string}&grid=1").decode("utf-8-sig").splitlines()[:3] == [
            f"Name,{YESTERDAY},Days present,Hours",
            "'=Cy,0.50,1,0.50",
            "Ada,unconfirmed,0,0.00",
        ]
