import pytest

from nightsift.testing import check_plugin, list_plugins


@pytest.mark.parametrize("plugin", list_plugins("nightsift-darkness"), ids=lambda p: p.name)
def test_contract(plugin):
    check_plugin(plugin)
