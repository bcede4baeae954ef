"""The baselines of `speed`. They save only the models' outputs, and import nothing of nightsift.

    python benchmarks/speed/baseline_scripts.py float32|best|both BACKBONE DETECTOR OUTPUT VIDEO...

All embed the frames that nightsift samples: the first at or after every fifth of a second, whole,
at 224 × 224. `both` is `best`, and then a pass of OWL-ViT over one frame of each snippet. Each
prints the seconds that it spent on the videos, excluding startup.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from transformers import AutoTokenizer, OwlViTForObjectDetection, XCLIPModel

RULES = ["bicycle", "motorcycle", "skateboard", "ladder", "suitcase", "dog", "fire", "gun"]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SIDE, FPS, SNIPPET_FRAMES, BATCH_SIZE = 224, 5, 8, 32
MEAN, STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


def _is_sampled(index, fps):
    return index == 0 or int((index / fps + 0.001) * FPS) > int(((index - 1) / fps + 0.001) * FPS)


def _normalize_pixels(rgb, model):
    pixels = (torch.from_numpy(rgb).to(DEVICE) / 255 - MEAN.to(DEVICE)) / STD.to(DEVICE)
    return pixels.permute(0, 3, 1, 2).to(model.dtype)


@torch.inference_mode()
def _embed_frames(model, rgb):
    count = len(rgb)
    rgb = np.concatenate([rgb, rgb[-1:].repeat(-count % SNIPPET_FRAMES, axis=0)])
    pooled = model.vision_model(pixel_values=_normalize_pixels(rgb, model)).pooler_output
    frames = model.visual_projection(pooled)
    snippets = model.mit(frames.view(-1, SNIPPET_FRAMES, frames.shape[-1])).pooler_output
    return frames[:count].float().cpu().numpy(), snippets.float().cpu().numpy()


def _iter_opencv_batches(path):
    """Yield batches as v-iashin/video_features does: OpenCV decodes, and PIL resizes.

    Its pass that re-encodes each video to the target rate is omitted, in this script's favor.
    """
    import cv2
    from PIL import Image

    capture = cv2.VideoCapture(str(path))
    fps, index, batch = capture.get(cv2.CAP_PROP_FPS), 0, []
    while capture.grab():
        if _is_sampled(index, fps):
            image = Image.fromarray(cv2.cvtColor(capture.retrieve()[1], cv2.COLOR_BGR2RGB))
            batch.append(np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)))
        if len(batch) == BATCH_SIZE:
            yield np.stack(batch)
            batch = []
        index += 1
    if batch:
        yield np.stack(batch)


def _iter_decord_batches(path, side=SIDE, selection=slice(None), batch_size=BATCH_SIZE):
    """Yield batches that decord resizes as it decodes.

    An open reader halves the model's speed, so it is closed first.
    """
    import decord

    reader = decord.VideoReader(str(path), width=side, height=side)
    fps = reader.get_avg_fps()
    indices = [index for index in range(len(reader)) if _is_sampled(index, fps)]
    rgb = reader.get_batch(indices[selection]).asnumpy()
    del reader
    for start in range(0, len(rgb), batch_size):
        yield rgb[start : start + batch_size]


def _embed_videos(backbone, dtype, iter_batches, videos, output_directory):
    model = XCLIPModel.from_pretrained(backbone, dtype=dtype).to(DEVICE).eval()
    start_s = time.perf_counter()
    for path in videos:
        embeddings = (_embed_frames(model, rgb) for rgb in iter_batches(path))
        frames, snippets = zip(*embeddings, strict=True)
        arrays = {"frame": np.concatenate(frames), "snippet": np.concatenate(snippets)}
        np.savez(output_directory / path.stem, **arrays)
    return time.perf_counter() - start_s


@torch.inference_mode()
def _detect_objects(detector, videos, output_directory):
    model = OwlViTForObjectDetection.from_pretrained(detector, dtype=torch.bfloat16).to(DEVICE)
    tokens = AutoTokenizer.from_pretrained(detector)(RULES, padding=True, return_tensors="pt")
    queries = model.owlvit.get_text_features(tokens["input_ids"].to(DEVICE)).pooler_output
    side = model.config.vision_config.image_size
    middle_frames = slice(SNIPPET_FRAMES // 2, None, SNIPPET_FRAMES)
    batch_size = BATCH_SIZE if DEVICE == "cuda" else 2
    start_s = time.perf_counter()
    for path in videos:
        detections = []
        for rgb in _iter_decord_batches(path, side, middle_frames, batch_size):
            grid = model.image_embedder(_normalize_pixels(rgb, model))[0]
            cells = grid.flatten(1, 2)
            logits, cell = model.class_predictor(cells, queries.expand(len(rgb), -1, -1))[0].max(1)
            boxes = model.box_predictor(cells, grid).take_along_dim(cell[..., None], 1)
            detections.append(torch.cat([logits[..., None], boxes], 2).float().cpu().numpy())
        np.save(output_directory / f"{path.stem}-detections", np.concatenate(detections))
    return time.perf_counter() - start_s


def main(variant, backbone, detector, output_directory, *videos):
    """Run `variant` on `videos`, and print the seconds spent on them."""
    output_directory, videos = Path(output_directory), [Path(video) for video in videos]
    output_directory.mkdir(parents=True, exist_ok=True)
    dtype = torch.float32 if variant == "float32" else torch.bfloat16
    iter_batches = _iter_opencv_batches if variant == "float32" else _iter_decord_batches
    seconds = _embed_videos(backbone, dtype, iter_batches, videos, output_directory)
    if variant == "both":
        seconds += _detect_objects(detector, videos, output_directory)
    print(seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
