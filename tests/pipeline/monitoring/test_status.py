import pytest

from pipeline.monitoring.status import get_store_status


@pytest.mark.slow
def test_adding_second_scorer_does_not_change_alarm_rate(text_project):
    for day in (1, 5):
        for minute in range(12):
            text_project.add(f"gate/2026-03-0{day}_10-{minute:02}-00.mp4", frames=8)
    text_project.run()
    text_project.run(
        'run.scorers=["text", "combined"]', 'combined.signals=["text"]', since="2026-03-05"
    )
    camera = get_store_status(text_project.get_context()).model_dump()["cameras"]["gate"]
    assert camera["events"] == 24  # of run.scorers only, without the 12 of "combined"
    assert camera["alarms_per_hour"] == camera["alarms_per_hour_before"]
