import json
import os

import numpy as np
import pytest
import torch
import transformers

from stages.core.device import Hardware
from stages.core.math import l2_normalize
from stages.core.weights import resolve_weights
from stages.features.detection.crops import CropSettings
from stages.features.detection.detector import DetectorSettings
from stages.models.backbones import load_backbone
from stages.models.boxes import convert_to_corners
from stages.models.cell_packing import find_best_cells
from stages.models.crop_encoder import CropEncoder
from stages.models.i3d import build_i3d
from stages.models.mdetr import MdetrDetector, load_mdetr
from stages.models.owlvit import OwlVit, embed_queries
from storage.errors import UsageError

FLOAT32_HARDWARE = Hardware(precision="float32")


def make_noise_frames(*shape):
    return np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)


@pytest.mark.slow
def test_owlvit_matches_transformers_on_non_square_input(tiny_owlvit):
    detector = OwlVit(tiny_owlvit, 40, 24, FLOAT32_HARDWARE)
    assert detector.get_input_size(160, 96) == (48, 32)
    rgb = make_noise_frames(2, 32, 48)
    confidence, box = find_best_cells(
        detector.extract_features(rgb), embed_queries(tiny_owlvit, ["car"])
    )

    model = transformers.OwlViTForObjectDetection.from_pretrained(tiny_owlvit)
    tokens = transformers.AutoTokenizer.from_pretrained(tiny_owlvit)(
        ["a photo of a car"] * 2, return_tensors="pt"
    )
    processor = json.loads((tiny_owlvit / "preprocessor_config.json").read_text())
    pixels = torch.tensor((rgb / 255 - processor["image_mean"]) / processor["image_std"]).float()
    with torch.no_grad():
        reference = model(
            tokens["input_ids"], pixels.permute(0, 3, 1, 2), interpolate_pos_encoding=True
        )
    best, cell = reference.logits[..., 0].sigmoid().max(dim=1)
    assert confidence[:, 0] == pytest.approx(best.numpy(), abs=0.02)
    assert box[:, 0] == pytest.approx(
        convert_to_corners(reference.pred_boxes[[0, 1], cell].numpy()), abs=1e-4
    )


@pytest.mark.slow
def test_pretrained_detector_and_crop_encoder_handle_open_vocabulary_queries():
    rgb = np.full((2, 240, 360, 3), 200, np.uint8)
    rows, columns = np.ogrid[:240, :360]
    for frame, (x, y) in enumerate([(80, 70), (270, 160)]):
        rgb[frame, (columns - x) ** 2 + (rows - y) ** 2 < 30**2] = (220, 20, 20)
        rgb[frame, 170:220, 120:170] = (20, 40, 210)
    model_directory = resolve_weights(DetectorSettings().model, {}).resolve_path()
    detector = OwlVit(model_directory, 0, DetectorSettings().kept_cells, Hardware())
    width, height = detector.get_input_size(360, 240)
    scaled = rgb[:, np.arange(height) * 240 // height][:, :, np.arange(width) * 360 // width]
    queries = embed_queries(model_directory, ["red circle", "blue square", "giraffe"])
    confidence, box = find_best_cells(
        detector.extract_features(np.ascontiguousarray(scaled)), queries
    )
    pixels = box * (360, 240, 360, 240)
    assert np.abs(pixels[:, 0] - [(50, 40, 110, 100), (240, 130, 300, 190)]).max() < 20
    assert np.abs(pixels[:, 1] - (120, 170, 170, 220)).max() <= 20  # one cell
    assert confidence[:, :2].min() > 5 * confidence[:, 2].max()

    encoder = CropEncoder(resolve_weights(CropSettings().model, {}).resolve_path(), 128, Hardware())
    features = l2_normalize(encoder(rgb, box))
    assert features.shape == (2, 3, 2048)
    assert features[0, 0] @ features[1, 0] > features[0, 0] @ features[1, 1] + 0.1


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ((640, 360), (1333, 750)),
        ((856, 480), (1332, 747)),
        ((320, 240), (1066, 800)),
        ((240, 320), (800, 1066)),
    ],
)
@pytest.mark.slow
def test_mdetr_input_size_matches_upstream(tiny_mdetr, size, expected):
    assert MdetrDetector(tiny_mdetr, ["car"], 0, FLOAT32_HARDWARE).get_input_size(*size) == expected


@pytest.mark.slow
def test_mdetr_loads_ema_weights(tiny_mdetr):
    saved = torch.load(tiny_mdetr, weights_only=False)
    loaded = load_mdetr(tiny_mdetr).query_embed.weight
    assert torch.equal(loaded, saved["model_ema"]["query_embed.weight"])
    assert not torch.equal(loaded, saved["model"]["query_embed.weight"])


@pytest.mark.slow
def test_checkpoint_loading_runs_no_code_and_rejects_invalid_files(
    tmp_path, tiny_resnet, tiny_mdetr
):
    class CodePayload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": {}, "args": CodePayload()}, tmp_path / "payload.pth")
    with pytest.raises(UsageError, match="was not run"):
        load_mdetr(tmp_path / "payload.pth")
    assert not (tmp_path / "ran").exists()
    with pytest.raises(UsageError, match="not a checkpoint of MDETR"):
        load_mdetr(tiny_resnet)
    (tmp_path / "truncated.pth").write_bytes(tiny_mdetr.read_bytes()[:100_000])
    with pytest.raises(UsageError, match="not a whole checkpoint"):
        load_mdetr(tmp_path / "truncated.pth")


@pytest.mark.parametrize(("hardware", "cosine"), [(FLOAT32_HARDWARE, 0.99999), (Hardware(), 0.99)])
@pytest.mark.slow
def test_i3d_features_match_upstream_classifier_input(random_i3d, hardware, cosine):
    backbone = load_backbone(resolve_weights(str(random_i3d), {}), hardware)
    assert backbone.view.size(640, 480) == (341, 256)
    assert backbone.view.select_indices(16) == [1, 3, 5, 7, 9, 11, 13, 15]
    rgb = make_noise_frames(8, 256, 340)
    [(vector, frames)] = backbone.embed([rgb])
    reference = build_i3d().eval()
    reference.load_state_dict(torch.load(random_i3d)["model_state"])
    reference.blocks[-1].proj = torch.nn.Identity()
    clip = torch.tensor((rgb[:, :, 42:298] / 255 - 0.45) / 0.225).float().permute(3, 0, 1, 2)
    with torch.no_grad():
        assert l2_normalize(vector) @ l2_normalize(reference(clip[None])[0].numpy()) > cosine
    assert frames.shape == (0, 2048)
