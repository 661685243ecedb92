"""Imports point down the layers listed here, and form no cycle."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[2]

# From the top down. A layer may import only itself and the layers after it.
BASELINE_LAYERS = """
    cli plots ppo_learner sb3 sarsa training config_files overrides presets config ppo checkpoints
    actor networks memory encoder diagnostics probe watching evaluation
"""
WRAPPER_LAYERS = """
    adapters curriculum parallel base mission drivers distributed curricula scores replay spaces
    records inspection
"""
CORE_LAYERS = """
    registration cuda key_lock point_mass lunar_lander observations envs suites rendering conversion
    planner edits cave engine problems tasks levels contexts distributions storage utils
"""
LAYERS = [
    *(f"baselines.{name}" for name in BASELINE_LAYERS.split()),
    *(f"wrappers.{name}" for name in WRAPPER_LAYERS.split()),
    *CORE_LAYERS.split(),
]
PACKAGE_ROOTS = {"", "wrappers", "baselines"}  # these only export names


def read_imports():
    """Map each module to those of this package that it imports, inside functions too."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts)
        .removesuffix(".__init__")
        .removeprefix("gym_atlas")
        .lstrip("."): path
        for directory in ("gym_atlas", "wrappers", "baselines")
        for path in (ROOT / directory).rglob("*.py")
    }
    return {name: set(iterate_imports(path, paths)) for name, path in paths.items()}


def iterate_imports(path, modules):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            for alias in node.names:
                names = ".".join(filter(None, [getattr(node, "module", ""), alias.name])).split(".")
                if names[0] == "gym_atlas":
                    name = ".".join(names[1:])
                    yield name if name in modules else ".".join(names[1:-1])


IMPORTS = read_imports()


def find_dependencies(name):
    dependencies = [name]
    for module in dependencies:
        dependencies += IMPORTS[module].difference(dependencies)
    return set(dependencies) - PACKAGE_ROOTS


def get_layer_index(name):
    return next(index for index, layer in enumerate(LAYERS) if f"{name}.".startswith(f"{layer}."))


def test_no_module_depends_on_a_higher_layer():
    violations = [
        (name, dependency)
        for name in IMPORTS.keys() - PACKAGE_ROOTS
        for dependency in find_dependencies(name)
        if get_layer_index(dependency) < get_layer_index(name)
    ]
    assert violations == []


def test_imports_form_no_cycle():
    assert len(list(TopologicalSorter(IMPORTS).static_order())) == len(IMPORTS)


def test_every_layer_exists():
    assert set(LAYERS) <= IMPORTS.keys()
