"""`open-vocabulary` on the fight clips, in five folds split by source video.

trained    on the other folds' clips, compared with `text`
ablations  the same, without each module
novel      on road accidents, Ped2 and the other folds' normal clips; then with synthesis from one
           frame of each of ten fights of the other folds; and each model's predicted classes
"""

import json
import shutil
from collections import Counter, defaultdict

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from benchmarks.support.arguments import add_directories, add_overrides, add_part_selection
from benchmarks.support.experiment import Experiment, read_csv, write_csv
from benchmarks.support.footage import decode_frames
from pipeline.operations.train import TrainingOptions

_FOLD_COUNT, _SOURCE_IMAGE_COUNT = 5, 10
_LABELS_HEADER = ("video", "label")
_UCF_CRIME_CLASSES = [
    *("Abuse", "Arrest", "Arson", "Assault", "Burglary", "Explosion", "Fighting"),
    *("RoadAccidents", "Robbery", "Shooting", "Shoplifting", "Stealing", "Vandalism"),
]
_CORRECT_CLASSES = {
    "fighting": {"Fighting", "Assault", "Abuse"},
    "road accident": {"RoadAccidents"},
}
_ABLATIONS = {
    "without the adapter": ["adapter=false"],
    "without knowledge injection": ["knowledge=false"],
    "without either": ["adapter=false", "knowledge=false"],
    "without the text prior": ["text_prior=false"],
    "without the rate of change": ["sees_change=false"],
}
# The values of text.anomalies and open_vocabulary.abnormal; None is the default.
_TRAINED_PHRASES = {"the default list": None, "fighting": ["fighting"]}
_NOVEL_PHRASES = {
    "the default list": None,
    "fighting and road accident": ["fighting", "road accident"],
}


def add_arguments(parser):
    """Add this benchmark's arguments to `parser`."""
    add_directories(parser)
    add_part_selection(parser, _PARTS)
    add_overrides(parser)
    parser.add_argument("--seeds", type=int, default=3)


def run_benchmark(arguments):
    """Print the clip AUC and top-1 class accuracy of each variant of the selected parts."""
    validation = _CrossValidation(arguments)
    for part in arguments.only:
        _PARTS[part](validation)


class _CrossValidation:
    """The folds, and a store with the embeddings of all clips. A clip is (video, label)."""

    def __init__(self, arguments):
        self._data_directory = data_directory = arguments.data_directory
        self._directory = arguments.work_directory / "open-vocabulary"
        self._seeds = range(arguments.seeds)
        store, overrides = self._directory / "store", ["archive.camera=all", *arguments.overrides]
        self._experiment = Experiment(data_directory, store, overrides)
        patterns = ["fights/*", "clips/*", "ped2/*"]
        self._experiment.open_project("run.scorers=text", match=patterns).run()
        shutil.rmtree(store / "models", ignore_errors=True)

        rows = read_csv(data_directory / "fights/labels.csv")
        clips = [(f"fights/{row['video']}", row["label"]) for row in rows]
        splits = StratifiedGroupKFold(_FOLD_COUNT).split(
            clips, [row["label"] for row in rows], [int(row["source"]) for row in rows]
        )
        self._training_clips, self._test_clips = zip(
            *([[clips[index] for index in indices] for indices in split] for split in splits),
            strict=True,
        )
        rows = read_csv(data_directory / "clips/truth.csv")
        clips = [(f"clips/{row['video']}", row["label"]) for row in rows]
        self._accident_clips = [clip for clip in clips if clip[1] in _CORRECT_CLASSES]
        self._other_clips = [clip for clip in clips if clip[1] == "normal"]
        for path in sorted(data_directory.glob("ped2/*/*.mp4")):
            label = "normal" if "train" in path.parent.name else "anomalous"
            self._other_clips.append((path.relative_to(data_directory).as_posix(), label))

    def report_trained(self):
        """Print `text` and the model that is trained on fights, for each list of phrases."""
        for name, phrases in _TRAINED_PHRASES.items():
            self._report_text_scorer(f"text, {name}", phrases)
            overrides = _format_override("open_vocabulary.abnormal", phrases)
            self._report_fight_model(f"trained, {name}", overrides)

    def report_ablations(self):
        """Print the model that is trained on fights, without each module."""
        for name, settings in _ABLATIONS.items():
            self._report_fight_model(name, [f"open_vocabulary.{setting}" for setting in settings])

    def report_novel(self):
        """Print `text` and the model that is trained on no fights, before and after synthesis."""
        for name, phrases in _NOVEL_PHRASES.items():
            self._report_text_scorer(f"text, {name}", phrases)
            overrides = _format_override("open_vocabulary.abnormal", phrases)
            base_results, tuned_results = _FoldResults(), _FoldResults()
            for seed in self._seeds:
                for fold, training_clips in enumerate(self._training_clips):
                    clips = [clip for clip in training_clips if clip[1] == "normal"]
                    clips += self._other_clips
                    clips += [c for index, c in enumerate(self._accident_clips) if index != fold]
                    base_model = self._train_model(clips, seed, overrides)
                    base_results.add_fold(seed, *self._evaluate_fold(base_model, fold))
                    synthesis = {"synthesizes": True, "pictures": self._write_source_images(fold)}
                    tuned_model = self._train_model(
                        clips, seed, [], continue_from=base_model, **synthesis
                    )
                    tuned_results.add_fold(seed, *self._evaluate_fold(tuned_model, fold))
            base_results.print_summary(f"novel, {name}")
            tuned_results.print_summary(f"novel with synthesis, {name}")

    def _report_text_scorer(self, title, phrases):
        results, overrides = _FoldResults(), _format_override("text.anomalies", phrases)
        for fold in range(_FOLD_COUNT):
            results.add_fold(0, *self._evaluate_fold("text", fold, overrides))
        print(f"{title}: {results.format_auc()}", flush=True)

    def _report_fight_model(self, title, overrides):
        results = _FoldResults()
        for seed in self._seeds:
            for fold, clips in enumerate(self._training_clips):
                model = self._train_model(clips, seed, overrides)
                results.add_fold(seed, *self._evaluate_fold(model, fold))
        results.print_summary(title)

    def _train_model(self, clips, seed, overrides, **options):
        """Return the new model as NAME@VERSION."""
        labels_path = write_csv(self._directory / "labels.csv", _LABELS_HEADER, clips)
        project = self._experiment.open_project(f"train.seed={seed}", *overrides)
        summary = project.train(
            TrainingOptions("open-vocabulary", str(labels_path), "m", **options)
        )
        return f"m@{summary.model_dump()['model']['version']}"

    def _evaluate_fold(self, scorer, fold, overrides=()):
        """Return the AUC on the fold's clips, and class metrics that include its accident."""
        fight_clips = self._test_clips[fold]
        all_clips = [*fight_clips, *self._accident_clips[fold : fold + 1]]
        classes = f"vocabulary.classes={json.dumps(_UCF_CRIME_CLASSES)}"
        overrides = f"run.scorers={scorer}", classes, *overrides
        self._experiment.open_project(*overrides, match=[video for video, _ in all_clips]).rescore()
        metrics = []
        for clips in (fight_clips, all_clips):
            truth_path = write_csv(self._directory / "truth.csv", _LABELS_HEADER, clips)
            metrics.append(self._experiment.evaluate_scorer(truth_path, scorer))
            assert metrics[-1]["videos"]["evaluated"] == len(clips)
        return metrics[0]["auc"], metrics[1]["classes"]

    def _write_source_images(self, fold):
        """Save the middle frames of training fights, whose sources the fold does not test."""
        directory = self._directory / "stills" / str(fold)
        (directory / "fighting").mkdir(parents=True, exist_ok=True)
        fights = [video for video, label in self._training_clips[fold] if label == "fighting"]
        for index in np.linspace(0, len(fights) - 1, _SOURCE_IMAGE_COUNT).astype(int):
            frames = list(decode_frames([self._data_directory / fights[index]]))
            frames[len(frames) // 2].to_image().save(directory / "fighting" / f"{index}.png")
        return str(directory)


class _FoldResults:
    """The results of one variant over all seeds and folds."""

    def __init__(self):
        self._aucs = defaultdict(list)  # by seed
        self._predictions = defaultdict(lambda: defaultdict(Counter))  # by seed and true label

    def add_fold(self, seed, auc, class_metrics):
        """Record the results of one fold."""
        self._aucs[seed].append(auc)
        for label, metrics in class_metrics.items():
            self._predictions[seed][label].update(metrics["called"])

    def format_auc(self):
        """Return the mean AUC and its deviations over folds and seeds."""
        aucs = 100 * np.array(list(self._aucs.values()))
        fold_aucs = aucs.mean(axis=0)
        text = (
            f"clip AUC {aucs.mean():.1f}; deviation over folds {fold_aucs.std(ddof=1):.1f} "
            f"({' '.join(f'{auc:.1f}' for auc in fold_aucs)})"
        )
        return f"{text}, over seeds {aucs.mean(axis=1).std(ddof=1):.2f}" if len(aucs) > 1 else text

    def print_summary(self, title):
        """Print the AUC and the top-1 class accuracy."""
        accuracies = 100 * np.array(
            [
                [
                    sum(counts[label][name] for name in names) / counts[label].total()
                    for label, names in _CORRECT_CLASSES.items()
                ]
                for counts in self._predictions.values()
            ]
        )
        label_means = zip(_CORRECT_CLASSES, accuracies.mean(axis=0), strict=True)
        print(
            f"{title}: {self.format_auc()}\n"
            f"  top-1 {accuracies.mean():.1f} ± {accuracies.mean(axis=1).std():.1f} "
            f"({', '.join(f'{label} {mean:.1f}' for label, mean in label_means)})",
            flush=True,
        )


def _format_override(key, value):
    return [f"{key}={json.dumps(value)}"] if value else []


_PARTS = {
    "trained": _CrossValidation.report_trained,
    "ablations": _CrossValidation.report_ablations,
    "novel": _CrossValidation.report_novel,
}
