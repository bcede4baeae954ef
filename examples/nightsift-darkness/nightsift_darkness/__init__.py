"""A scorer of darkness: one stage measures pixels, and another turns its cache into scores."""

from nightsift import SCORES_SCHEMA, SPAN_COLUMNS, PixelStage, Section, TableStage, View


class Brightness:
    view = View((8, 8), frames=1)

    def __call__(self, snippets, inputs):
        return [s.span_row() | {"mean": s.views[self.view].rgb.mean((1, 2, 3))} for s in snippets]


class DarkSettings(Section):
    white: int = 255
    """The brightness that scores 0."""


def load_dark(settings, context):
    def compute_scores(inputs):
        brightness = inputs["brightness"]
        spans = {name: brightness[name][:] for name in SPAN_COLUMNS}
        return spans | {"score": (1 - brightness["mean"][:] / settings.white).clip(0, 1)}

    return compute_scores


BRIGHTNESS = PixelStage(
    name="brightness", version=1, settings=Section, load=lambda *_: Brightness()
)
DARK = TableStage(
    name="dark",
    version=1,
    settings=DarkSettings,
    reads=("brightness",),
    schema=SCORES_SCHEMA,
    load=load_dark,
)
PLUGINS = [BRIGHTNESS, DARK]
