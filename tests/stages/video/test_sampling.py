from itertools import accumulate, pairwise

from hypothesis import given
from hypothesis import strategies as st

from stages.video.decoding.timestamps import TimestampNormalizer
from stages.video.sampling import SamplingSettings, TimedFrame, group_frames


@given(st.lists(st.none() | st.floats(-1e5, 1e5), min_size=1))
def test_normalized_timestamps_start_at_zero_and_never_decrease(timestamps):
    normalizer = TimestampNormalizer()
    times = [normalizer.normalize_timestamp(timestamp, 0.04) for timestamp in timestamps]
    assert times[0] == 0
    assert times == sorted(times)


@given(
    st.lists(st.tuples(st.floats(0.002, 1), st.booleans()), min_size=1, max_size=200),
    st.sampled_from([0, 0.5, 5, 30]),
    st.integers(1, 16),
)
def test_snippets_cover_each_frame_once_and_never_span_a_gap(steps, fps, length):
    times = accumulate((step for step, _ in steps), initial=0)
    frames = [
        TimedFrame(n, t, *step[:1], None, step[1])
        for n, (step, t) in enumerate(zip(steps, times, strict=False))
    ]
    groups = list(group_frames(frames, SamplingSettings(fps=fps, snippet_frames=length)))
    spans = [range(group.samples[0].index, group.end_frame) for group in groups]
    assert [index for span in spans for index in span] == list(range(len(frames)))
    assert not any(frames[index].follows_gap for span in spans for index in span[1:])
    for group, following in pairwise(groups):
        assert len(group.samples) == length or following.samples[0].follows_gap


@given(st.sampled_from([6, 10, 12.5, 23.976, 25, 29.97, 60]), st.integers(1, 60))
def test_sampling_rate_is_independent_of_frame_rate(rate, seconds):
    frames = [
        TimedFrame(n, round(n / rate, 3), 1 / rate, None) for n in range(round(rate * seconds))
    ]
    sampled = sum(len(group.samples) for group in group_frames(frames, SamplingSettings()))
    assert abs(sampled - 5 * seconds) <= 1
