"""The cache keys that the default settings give. It hides the modules that compute them."""

from pipeline.config.loader import apply_overrides
from pipeline.graph.builder import Graph, get_media_cache
from storage.store.layout import Store


def compute_default_cache_keys(store_directory, scorer, extra_stages, baseline_hashes):
    """Return {stage name: cache key} for `media`, `extra_stages` and all that `scorer` reads.

    Camera stages are fitted on the videos whose content hashes are `baseline_hashes`.
    """
    store = Store.open(store_directory, must_exist=False)
    graph = Graph(apply_overrides({}, []), store, {}, lambda _: baseline_hashes)
    graph.add_scorers([scorer])
    for name in extra_stages:
        graph.add_stage(name)
    keys = {step.stage.name: step.key for step in graph.steps.values()}
    return keys | {"media": get_media_cache(store).key}
