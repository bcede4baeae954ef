"""`evaluate --plots`: selecting the videos to plot, and loading their data."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pipeline.evaluation.measure import ScorerMeasurement, get_boundaries
from pipeline.evaluation.score_reader import ScorerOutput
from pipeline.graph.model_registry import make_stored_model
from pipeline.inventory.archives import find_archive_file
from pipeline.results.evaluation import PlotFiles
from pipeline.tables.inventory_recovery import load_or_recover_inventory
from pipeline.tables.reader import TableReader
from stages.core.device import Hardware
from stages.metrics.plots import plot_curves, plot_prediction, plot_video_scores
from stages.registry import get_methods
from stages.video.reader import open_reader
from storage.fs.atomic import atomic_output_directory

_MAX_PLOTTED_VIDEOS = 100
_MAX_PREDICTION_PLOTS = 12  # each decodes its video


def draw_plots(
    reader: TableReader, measurements: Sequence[ScorerMeasurement], output_directory: Path
) -> PlotFiles:
    """Plot the curves, and the scores by video: anomalous ones first, then by highest score."""
    first, outputs = measurements[0], [measurement.output for measurement in measurements]
    scores = first.output.videos
    videos = sorted(scores, key=lambda v: (not first.true_spans[v], -scores[v]["score"].max(), v))
    with atomic_output_directory(output_directory) as directory:
        ranking_inputs = {m.output.scorer: m.ranking_input for m in measurements}
        plot_curves(directory, ranking_inputs, first.metrics["level"])
        for index, video in enumerate(videos[:_MAX_PLOTTED_VIDEOS]):
            frames, times_s = (get_boundaries(scores[video], unit) for unit in ("frame", "s"))
            spans_s = [tuple(np.interp(span, frames, times_s)) for span in first.true_spans[video]]
            curves = {output.scorer: output.videos[video] for output in outputs}
            path = directory / "videos" / _get_file_name(index, video)
            plot_video_scores(path, video, curves, spans_s)
        for output in outputs:
            if len(output.models) == 1:
                _draw_predictions(reader, output, videos[:_MAX_PREDICTION_PLOTS], directory)
        file_count = len(list(directory.rglob("*.png")))
    return PlotFiles(folder=str(output_directory), files=file_count)


def _draw_predictions(
    reader: TableReader, output: ScorerOutput, videos: Sequence[str], directory: Path
) -> None:
    """If the method renders predictions, plot the top-scoring frame of each video with footage."""
    [model], settings = output.models, reader.settings
    method = get_methods().get(model.card["method"])
    if not (method and method.load_prediction_renderer):
        return
    hardware = Hardware(settings.run.device)
    renderer = method.load_prediction_renderer(make_stored_model(model), hardware)
    inventory = load_or_recover_inventory(reader.store)
    background = settings.get_section("prediction").model_dump()["background"]
    for index, video in enumerate(videos):
        if not (file := find_archive_file(reader.store, inventory[video])):
            continue
        rows = output.videos[video]
        frame_index = int(rows["start_frame"][rows["score"].argmax()])
        with open_reader(file) as video_reader:
            snippets = video_reader.iter_snippets(settings.sampling, [renderer.view])
            snippet = next(snippet for snippet in snippets if frame_index < snippet.end_frame)
        path = directory / f"predictions-{model}" / _get_file_name(index, video)
        panels = renderer.render_panels(snippet, frame_index, background)
        plot_prediction(path, f"{video}, frame {frame_index}", panels)


def _get_file_name(index: int, video: str) -> str:
    slug = re.sub(r"[^\w.-]+", "_", video)[-60:]
    return f"{index + 1:03}-{slug}.png"
