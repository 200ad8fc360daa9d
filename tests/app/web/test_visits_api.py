"""Tests of the API routes for guesses (suggested names of unknown faces), visit deletion and attendance."""

from datetime import date, datetime, time, timedelta

import pytest

from tests.support.web_app import EMPTY_CAMERA_SCRIPTS, add_visits, run_web_app


@pytest.mark.slow
def test_guess_decisions_and_visit_deletion_update_history_and_attendance(gallery):
    yesterday = date.today() - timedelta(1)
    noon = datetime.combine(yesterday, time(12))
    date_range_query = f"?since={yesterday}&until={yesterday}"
    with run_web_app(EMPTY_CAMERA_SCRIPTS) as client:

        def get_names_and_guesses():
            visits = client.get_json(f"/api/history?day={yesterday}")["visits"]
            return {visit["id"]: (visit["name"], visit["guess"]) for visit in visits}

        add_visits(client.people, *[(None, "door", noon, 5)] * 3, ("=Cy", "door", noon, 7))
        client.people.history.execute_transaction("INSERT INTO guesses SELECT id, 'Ada' FROM visits")
        assert get_names_and_guesses() == {
            "v0": (None, "Ada"),
            "v1": (None, "Ada"),
            "v2": (None, "Ada"),
            "v3": ("=Cy", None),
        }
        _, response_body = client.send_request("POST", "/api/visits/v0/confirm", {"name": "Ben"})
        assert "no longer the guess" in response_body["error"]
        assert client.send_request("POST", "/api/visits/v0/confirm", {"name": "Ada"})[0] == 200
        assert client.send_request("POST", "/api/visits/v1/decline")[0] == 200
        assert [client.send_request("DELETE", "/api/visits/v2")[0] for _ in range(2)] == [200, 404]
        assert get_names_and_guesses() == {"v0": ("Ada", None), "v1": (None, None), "v3": ("=Cy", None)}

        attendance_records = client.get_json("/api/attendance" + date_range_query)["lines"]
        assert [record["status"] for record in attendance_records] == ["present", "present", "unresolved"]
        assert client.get_json("/api/attendance.csv" + date_range_query).decode("utf-8-sig").splitlines()[:2] == [
            "date,name,status,first_seen,last_seen,seconds_present,visits",
            f"{yesterday},'=Cy,present,12:00:00,12:00:07,7,1",
        ]
        invalid_queries = "since=soon", "until=0001-01-01", "since=2027-01-02&until=2027-01-01"
        assert {
            client.send_request("GET", f"/api/attendance?{invalid_query}")[0] for invalid_query in invalid_queries
        } == {400}
