"""Resolving a command's settings."""

from dataclasses import replace

from project_fixture import create_runtime

from pipeline.config.context import resolve_context
from pipeline.operations.run_lifecycle import FlowRun
from pipeline.operations.update import rescore_videos


def test_waiting_command_uses_the_settings_that_the_lock_holder_stored(text_project):
    text_project.add("gate/a.mp4")
    text_project.run()
    waiting_context = resolve_context(replace(text_project.get_options(), config=None))
    assert waiting_context.refresh_settings() is waiting_context
    old_config, text_project.config = text_project.config, text_project.config.with_name("new.toml")
    text_project.config.write_text(
        old_config.read_text().replace("threshold = 0.0", "threshold = 1.0")
    )
    assert text_project.run()["events"] == 0

    summary = rescore_videos(waiting_context, create_runtime(), FlowRun("rescore", None, False))
    assert (summary.events, summary.videos.processed) == (0, 0)
    assert waiting_context.store.read_manifest().config == str(text_project.config)
