"""Novel anomaly synthesis: clips of classes without footage, cached in the store.

    synthetic/descriptions/KEY.txt
    synthetic/pictures/KEY/FRAME.png
    synthetic/embeddings/EMBEDDINGS_KEY/SOURCE_HASH.safetensors

Clips never enter the inventory, so they cannot appear in a table or an evaluation.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from safetensors.numpy import load, save

from pipeline.common.progress import Progress
from pipeline.config.schema import Settings
from pipeline.execution.query_encoder import load_embedder
from pipeline.graph.builder import Step
from stages.core.device import Hardware, get_cpu_count
from stages.core.weights import resolve_weights
from stages.methods.open_vocabulary.synthesis.clips import embed_clip
from stages.methods.open_vocabulary.synthesis.descriptions import (
    TextGenerator,
    create_endpoint_generator,
    describe_scene,
    load_local_generator,
)
from stages.methods.open_vocabulary.synthesis.generator import (
    Renderer,
    load_renderer,
    require_diffusers,
)
from stages.methods.open_vocabulary.synthesis.settings import SynthesisSettings
from stages.text.prompts import deduplicate_classes, get_class_key
from stages.training.method import SyntheticClip, SyntheticData
from stages.video.images import IMAGE_FILE_SUFFIXES, RgbImage, encode_png, read_rgb_image
from storage.archive.listing import VIDEO_SUFFIXES
from storage.errors import UsageError
from storage.hashing import hash_file, hash_json

T = TypeVar("T")


def resolve_synthesis_sources(
    settings: Settings, pictures: str | None
) -> tuple[dict[Path, str], list[str]]:
    """Return the class of each file under --pictures, and the classes that must be generated."""
    synthesis = _get_synthesis_settings(settings)
    files = _list_class_files(Path(pictures).expanduser()) if pictures else {}
    file_keys = {get_class_key(name) for name in files.values()}
    generated_classes = [
        name
        for name in deduplicate_classes(synthesis.classes)
        if get_class_key(name) not in file_keys
    ]
    if not (files or generated_classes):
        raise UsageError("pass --pictures DIR, or list classes to generate in synthesis.classes")
    if "normal" in {*file_keys, *map(get_class_key, generated_classes)}:
        raise UsageError("cannot synthesize class 'normal': normal footage comes from the labels")
    if generated_classes:
        if not (synthesis.language_model and synthesis.generator):
            raise UsageError(
                f"to generate '{generated_classes[0]}', set synthesis.language_model and "
                "synthesis.generator; or put its images in a --pictures subdirectory of that name"
            )
        require_diffusers()
    return files, generated_classes


def synthesize_clips(
    step: Step, settings: Settings, pictures: str | None, progress: Progress
) -> SyntheticData:
    """Return the generated clips and those under --pictures, embedded by `step`."""
    from stages.training.torch_state import preserve_torch_state

    files, generated_classes = resolve_synthesis_sources(settings, pictures)
    synthesis = _get_synthesis_settings(settings)
    hardware = Hardware(settings.run.device, model_threads=get_cpu_count())
    generator = _SyntheticClipGenerator(step, settings, hardware)
    scenes = [(name, i) for name in generated_classes for i in range(synthesis.descriptions)]

    def run_phase(phase: str, function: Callable[..., T], calls: Sequence[Any]) -> list[T]:
        """Return `function(*arguments)` for the arguments of each call, reporting progress."""
        if calls:
            progress.start_phase(phase, len(calls))
        results = []
        for arguments in calls:
            results.append(function(*arguments))
            progress.set_completed(len(results))
        return results

    with preserve_torch_state(hardware):
        descriptions = run_phase("Describing scenes", generator.generate_description, scenes)
        prompts = [(*scene, text) for scene, text in zip(scenes, descriptions, strict=True)]
        generated_clips = run_phase("Generating images", generator.generate_clip, prompts)
        imported_clips = run_phase("Embedding images", generator.import_clip, [*files.items()])
    clips = [*filter(None, generated_clips), *imported_clips]
    if missing_classes := set(generated_classes) - {clip.label for clip in clips}:
        raise UsageError(
            f"synthesis.generator returned only black images for class '{min(missing_classes)}'"
        )
    clips.sort(key=lambda clip: (clip.label, clip.source_hash))
    return SyntheticData(clips, synthesis.videos, synthesis.real_weight)


class _SyntheticClipGenerator:
    """Creates descriptions, images and embeddings. A model is loaded only on a cache miss."""

    def __init__(self, step: Step, settings: Settings, hardware: Hardware) -> None:
        self._step, self._settings, self._hardware = step, settings, hardware
        self._synthesis, self._seed = _get_synthesis_settings(settings), settings.train.seed
        self._store = step.cache.store
        self._cache_directory = self._store.synthetic_directory

    def generate_description(self, class_name: str, index: int) -> str:
        """Return scene description number `index` of a class."""
        model = [self._synthesis.endpoint, self._synthesis.language_model]
        key = hash_json([*model, class_name, index, self._seed])
        path = self._cache_directory / "descriptions" / f"{key}.txt"
        if not path.exists():
            description = describe_scene(self._text_generator, class_name, index, self._seed)
            self._store.write_file(path, description.encode())
        return path.read_bytes().decode()

    def generate_clip(self, class_name: str, index: int, description: str) -> SyntheticClip | None:
        """Return the clip of `description`, or None if a safety filter blacked out its frames."""
        synthesis, seed = self._synthesis, self._seed + index
        key = hash_json([synthesis.generator, synthesis.generator_options, description, seed])
        directory = self._cache_directory / "pictures" / key
        if not (directory / "0000.png").exists():
            # Frame 0 is written last, so its presence marks a complete clip.
            for frame_index, frame in reversed([*enumerate(self._renderer(description, seed))]):
                self._store.write_file(directory / f"{frame_index:04}.png", encode_png(frame))
        frames = [read_rgb_image(path) for path in sorted(directory.glob("*.png"))]
        return self._embed_clip(class_name, key, frames) if np.any(frames) else None

    def import_clip(self, path: Path, class_name: str) -> SyntheticClip:
        """Return the clip of an image or video file."""
        return self._embed_clip(class_name, hash_file(path), path)

    def _embed_clip(
        self, class_name: str, source_hash: str, source: Path | list[RgbImage]
    ) -> SyntheticClip:
        step = self._step
        path = self._cache_directory / step.stage.name / step.key / f"{source_hash}.safetensors"
        if not path.exists():
            rows = embed_clip(load_embedder(step, self._settings), source, self._settings.sampling)
            self._store.write_file(path, save(dict(rows)))
        return SyntheticClip(class_name, source_hash, load(path.read_bytes()))

    @cached_property
    def _text_generator(self) -> TextGenerator:
        endpoint, model = self._synthesis.endpoint, self._synthesis.language_model
        if endpoint:
            return create_endpoint_generator(endpoint, model)
        return load_local_generator(resolve_weights(model, {}).resolve_path(), self._hardware)

    @cached_property
    def _renderer(self) -> Renderer:
        synthesis = self._synthesis
        return load_renderer(synthesis.generator, synthesis.generator_options, self._hardware)


def _get_synthesis_settings(settings: Settings) -> SynthesisSettings:
    section = settings.get_section("synthesis")
    assert isinstance(section, SynthesisSettings)
    return section


def _list_class_files(directory: Path) -> dict[Path, str]:
    """Return the images and videos below `directory`, each with its top-level directory's name."""
    files = {}
    for path in sorted(directory.glob("*/**/*")):
        parts = path.relative_to(directory).parts
        is_media = path.suffix.lower() in {*IMAGE_FILE_SUFFIXES, *VIDEO_SUFFIXES}
        if is_media and path.is_file() and not any(part.startswith((".", "@")) for part in parts):
            files[path] = parts[0]
    if not files:
        raise UsageError(
            f"--pictures {directory} must have a subdirectory of images or videos for each class"
        )
    return files
