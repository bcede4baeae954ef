"""The result of `evaluate`."""

from typing import Any, Literal

from pydantic import SerializerFunctionWrapHandler, model_serializer

from pipeline.results.base import OMITTED, Result


class RankingMetrics(Result):
    """ROC AUC and average precision; None unless both classes are present."""

    auc: float | None
    ap: float | None


class ClassGroupMetrics(RankingMetrics):
    """The ranking of the videos of some classes against all normal videos."""

    classes: list[str]
    videos: int


class RescaledMetrics(Result):
    """Metrics after min-max scaling each video's scores, for comparison with papers."""

    auc: float | None
    delta_s: float


class ClassMetrics(Result):
    """The labels that a scorer predicted for the anomalies of one class."""

    anomalies: int
    top1: float
    called: dict[str, int]  # counts by predicted label, the most frequent first


class EvaluatedVideoCounts(Result):
    """The evaluated videos, and the selected ones that were excluded, by reason."""

    evaluated: int
    not_named: int
    not_scored: int
    trained_on: int
    in_baseline: int  # evaluated, although the scorer's automatic baseline includes them
    not_shared: int | None = OMITTED  # excluded for another of the compared scorers


class MarkPrecision(Result):
    """A scorer's events by verdict, excluding the videos that trained it."""

    precision: float | None
    true: int
    false: int
    unmarked: int
    videos_trained_on: int


class ScorerEvaluation(Result):
    """One scorer's metrics. A field that does not apply is None, and is left out of JSON."""

    scorer: str
    # With a truth file:
    versions: list[int] | None = None
    recipes: int | None = None
    level: Literal["frame", "video"] | None = None
    auc: float | None = None
    ap: float | None = None
    anomalous_share: float | None = None
    baselines: dict[str, RankingMetrics] | None = None  # of uninformed scorers
    videos: EvaluatedVideoCounts | None = None
    # With spans or masks:
    auc_anomalous_videos: float | None = None
    macro_auc: float | None = None
    frames: int | None = None
    unscored_frames: int | None = None
    rescaled_per_video: RescaledMetrics | None = None
    # With pixel masks:
    rbdc: float | None = None
    tbdc: float | None = None
    # If the scorer has published events:
    events: int | None = None
    false_alarms: int | None = None
    false_alarms_per_hour: float | None = None
    event_recall: float | None = None
    normal_frames_covered: float | None = None
    anomalous_frames_covered: float | None = None
    # If the truth names classes:
    top1: float | None = None
    top1_by_class: float | None = None
    classes: dict[str, ClassMetrics] | None = None
    base: ClassGroupMetrics | None = None  # the classes that the model was trained on
    novel: ClassGroupMetrics | None = None
    # If the store has marks:
    marks: MarkPrecision | None = None

    @model_serializer(mode="wrap")
    def _omit_unset_fields(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Keep a metric that applies and is undefined, as null."""
        fields_set = self.model_fields_set
        return {name: value for name, value in serialize(self).items() if name in fields_set}


class PlotFiles(Result):
    """The plots that were written."""

    folder: str
    files: int


class EvaluationResult(ScorerEvaluation):
    """The first scorer's metrics. If there are several scorers, `scorers` has them all."""

    scorers: list[ScorerEvaluation] | None = None
    plots: PlotFiles | None = None
