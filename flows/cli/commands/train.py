"""The commands that train and manage models."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from flows.cli.app import register_command
from flows.cli.commands.run import show_summary
from flows.cli.options import run_in_flow
from flows.terminal.output import (
    MAX_LISTED_ITEMS,
    CommandResult,
    format_count,
    format_duration,
    print_line,
    show_table,
)

if TYPE_CHECKING:
    from pipeline.config.context import CommandOptions


LabelsOption = Annotated[
    str | None,
    Option(
        metavar="FILE", help="A CSV of video,label; maybe start_s,end_s too. Default: the marks."
    ),
]


def _format_validation(validation: CommandResult) -> str:
    if "psnr" in validation:
        return f"PSNR {validation['psnr']:.1f} dB"
    return f"AUC {validation['auc']:.3f}, AP {validation['ap']:.3f}"


def _show_training(result: CommandResult) -> None:
    if "confirmed" in result:
        show_table(
            ["camera", "rule", "confirmed", "threshold"],
            (
                (row["camera"], row["rule"], row["detections"], f"{row['threshold']:.4f}")
                for row in result["confirmed"]
            ),
        )
        print_line("These rank dual-consistency's targets from the next run or rescore on")
        return
    if "model" not in result:
        for camera, baseline in result["baselines"].items():
            videos = format_count(baseline["videos"], "video")
            print_line(f"Fitted {camera} on {videos} ({baseline['minutes']} min)")
        show_summary(result)
        return
    model, excluded = result["model"], result["left_out"]
    name, version = model["name"], f"{model['name']}@{model['version']}"
    print_line(
        f"Trained {version} on {format_count(model['videos'], 'video')} "
        f"in {format_duration(result['seconds'])} "
        f"({model['metrics']['steps']:,} steps; decoded {result['decoded']:,})"
    )
    if synthetic := model["synthetic"]:
        counts = ", ".join(f"{count:,} of {label}" for label, count in synthetic.items())
        print_line(f"Synthetic clips: {counts}")
    if validation := model["validation"]:
        videos = format_count(validation["videos"], "held-out video")
        print_line(f"On {videos}: {_format_validation(validation)}")
    else:
        print_line("Not validated: too few videos to hold any out")
    if any(excluded.values()):
        print_line(
            f"Left out: {excluded['marked_test']:,} in the test split, "
            f"{excluded['without_features']:,} with neither features nor readable footage"
        )
    for failure in result["failures"][:MAX_LISTED_ITEMS]:
        print_line(f"Failed: {failure['video']}: {failure['error']}")
    scorer = name if model["is_current"] else version
    command = "run" if result["without_footage"] < result["videos"]["total"] else "rescore"
    store = f"--store {shlex.quote(str(Path(result['tables']).parent))}"
    print_line(f"To score with it: nightsift {command} {store} --scorer {scorer}")
    if model["is_current"]:
        print_line(
            f"'{name}' means this version until: nightsift models promote {name}@VERSION {store}"
        )
    else:
        print_line(f"To make '{name}' mean it: nightsift models promote {version} {store}")


def _show_models(result: CommandResult) -> None:
    show_table(
        ["model", "", "method", "trained (UTC)", "videos", "held out", "continues"],
        (
            (
                f"{model['name']}@{model['version']}",
                "current" if model["is_current"] else "",
                model["method"],
                model["created_utc"][:16].replace("T", " "),
                model["videos"],
                _format_validation(model["validation"]) if model["validation"] else "",
                model["continues"] or "",
            )
            for model in result["models"]
        ),
    )
    if "promoted" in result:
        print_line(f"Promoted {result['promoted']}. The next run or rescore publishes its scores.")
    elif not result["models"]:
        print_line("No models yet: see `nightsift train --help`")


@register_command(_show_training)
def train(
    options: "CommandOptions",
    method: Annotated[
        str, Argument(help="scene, scfm, dual-consistency, open-vocabulary or memory-prediction")
    ],
    labels: LabelsOption = None,
    name: Annotated[str | None, Option(help="The model's name. Default: the method's.")] = None,
    continue_from: Annotated[
        str | None, Option("--from", metavar="NAME[@VERSION]", help="A model to continue from.")
    ] = None,
) -> CommandResult:
    """Train a new version of a model, fit `scene` on chosen footage, or `scfm` on marks."""
    from pipeline.operations.train import TrainingOptions

    return run_in_flow(
        "train", options, course=TrainingOptions(method, labels, name, continue_from)
    )


@register_command(_show_training)
def synthesize(
    options: "CommandOptions",
    continue_from: Annotated[
        str, Option("--from", metavar="NAME[@VERSION]", help="The open-vocabulary model to tune.")
    ],
    labels: LabelsOption = None,
    pictures: Annotated[
        str | None,
        Option(metavar="DIR", help="A directory of images and clips for each class."),
    ] = None,
    name: Annotated[str | None, Option(help="The new model's name. Default: the same.")] = None,
) -> CommandResult:
    """Fine-tune a model on synthetic videos of classes that the footage lacks."""
    from pipeline.operations.train import TrainingOptions

    training_options = TrainingOptions(
        "open-vocabulary", labels, name, continue_from, True, pictures
    )
    return run_in_flow("synthesize", options, course=training_options)


@register_command(_show_models)
def models(
    store: Annotated[str, Option(metavar="DIR", help="The directory of caches and tables.")],
    action: Annotated[Literal["list", "promote"], Argument()] = "list",
    model: Annotated[str, Argument(help="NAME@VERSION, to promote.", show_default=False)] = "",
) -> CommandResult:
    """List the trained models, or choose the version that a name means."""
    from pipeline.graph.model_registry import list_models, promote_model
    from storage.store.layout import Store

    repository_store = Store.open(store, must_exist=True)
    return (
        promote_model(repository_store, model or "NAME")
        if action == "promote"
        else list_models(repository_store)
    )
