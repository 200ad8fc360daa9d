"""Tests of `UniformSampler`, which keeps evenly spaced items from a time period of unknown length."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from livefaces.enrolment.sample_collector import UniformSampler


@given(
    capacity=st.integers(4, 20),
    frame_count=st.integers(200, 3000),
    frame_interval=st.sampled_from([1 / 4, 1 / 8, 1 / 32]),
)
def test_items_are_bounded_and_evenly_spaced_over_the_entire_period(capacity, frame_count, frame_interval):
    sampler = UniformSampler(capacity, interval_seconds=1 / 8)
    frame_times = [frame_index * frame_interval for frame_index in range(frame_count)]
    for frame_time in frame_times:
        if sampler.reserve_slot(frame_time):
            sampler.add_item(frame_time, frame_time)
    sample_gaps_seconds = [later_time - earlier_time for earlier_time, later_time in pairwise(sampler.items)]
    final_gap_seconds = frame_times[-1] - sampler.items[-1]
    assert capacity // 2 <= len(sampler.items) <= capacity
    assert sampler.items[0] == 0
    assert max(*sample_gaps_seconds, final_gap_seconds) <= 2 * min(sample_gaps_seconds)
