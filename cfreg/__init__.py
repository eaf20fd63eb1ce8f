"""A robustness benchmark for visual counterfactual explanations.

The public names are listed in `__init__.pyi`. Each loads on first use, so that a plugin's hook
module can `import cfreg` without importing torch. A plugin adds a function here with an entry point
in the group `cfreg_functions`.
"""

from importlib.util import find_spec

import lazy_loader

_public_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name in __all__ or name.startswith("_") or find_spec(f"cfreg.{name}"):
        return _public_name(name)

    from importlib.metadata import entry_points

    points = entry_points(group="cfreg_functions", name=name)
    # A stranger's function keeps its name beside a built-in one.
    strangers = [one for one in points if "cfreg_builtin" not in one.dist.entry_points.groups]
    offered = strangers or list(points)
    if len(offered) > 1:
        rivals = " and ".join(sorted(one.dist.name for one in offered))
        raise AttributeError(f"{rivals} both offer cfreg.{name}; uninstall one")
    return offered[0].load() if offered else _public_name(name)
