import os

import hypothesis
import pytest
from project_fixture import ProjectFixture
from tiny_models import write_i3d, write_mdetr, write_model, write_owlvit, write_resnet

import flows  # noqa: F401  (turns Prefect's telemetry off before any test imports it)

os.environ.pop("PREFECT_API_URL", None)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tiny_xclip(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("xclip"), "xclip")


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("clip"), "clip")


@pytest.fixture(scope="session")
def tiny_owlvit(tmp_path_factory):
    return write_owlvit(tmp_path_factory.mktemp("owlvit"))


@pytest.fixture(scope="session")
def tiny_resnet(tmp_path_factory):
    return write_resnet(tmp_path_factory.mktemp("resnet") / "resnet.safetensors")


@pytest.fixture(scope="session")
def tiny_mdetr(tmp_path_factory):
    return write_mdetr(tmp_path_factory.mktemp("mdetr") / "mdetr.pth")


@pytest.fixture(scope="session")
def random_i3d(tmp_path_factory):
    return write_i3d(tmp_path_factory.mktemp("i3d") / "i3d.pyth")


@pytest.fixture
def project(tmp_path, tiny_xclip, tiny_owlvit):
    """An empty project with the default scorer. Prefer it unless a test is about one scorer."""
    return ProjectFixture(tmp_path, tiny_xclip, detector=tiny_owlvit)


@pytest.fixture
def text_project(tmp_path, tiny_xclip):
    """An empty project with only the `text` scorer."""
    return ProjectFixture(tmp_path, tiny_xclip, scorers=["text"])


@pytest.fixture
def rules_project(text_project, tiny_owlvit, tiny_resnet):
    """`text_project` with the `rules` scorer instead, and settings for training a tiny model."""
    text_project.configure('["text"]', '["rules"]')
    text_project.append_settings(
        f'detector = {{ model = "{tiny_owlvit}", side = 40, kept_cells = 12 }}',
        f'crops = {{ model = "{tiny_resnet}", side = 32 }}',
        'rules.prompts = ["bicycle", "car"]',
        "motion.height = 64",
        "train.steps = 40",
        "dual_consistency.width = 16",
    )
    return text_project
