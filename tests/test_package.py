import ast
import gc
import subprocess
import sys
from pathlib import Path

import pytest

import patching_jax

# A part may import its own level and those below.
LEVELS = [
    {"core"},
    {"storage", "verdict"},
    {"networks", "datasets", "files"},
    {"bases", "patching", "adapt"},
    {"auto", "few_labels"},
    {"methods"},
    {"patcher", "studies", "report"},
    {"export"},
    {"shell"},
    {"backtesting"},
    {"cli", "__main__"},
]
PUBLIC = {
    *("Patcher", "from_flax", "from_function", "from_onnx", "resnet18", "to_river"),
    *("from_scores", "from_sklearn", "from_torch", "from_transformers", "save_mlflow", "backtest"),
    *("BoundaryTracker", "Batch", "Inputs", "Learner", "Prediction", "evaluate"),
    *("auto_learner", "baseline_learner", "patching_learner", "ridge_learner"),
    *("study", "Scenario", "Stream", "base_update_learner", "freezing_learner"),
    *("friedman", "critical_difference_plot"),
}


def test_the_public_names_are_these_and_they_load():
    assert set(patching_jax.__all__) == PUBLIC
    assert all(callable(getattr(patching_jax, name)) for name in PUBLIC)
    with pytest.raises(AttributeError):
        patching_jax.nothing  # noqa: B018


@pytest.mark.parametrize("collecting", [False, True])
def test_loading_a_name_leaves_the_collector_as_it_was(collecting):
    frozen = gc.get_freeze_count()
    (gc.enable if collecting else gc.disable)()
    try:
        patching_jax.__getattr__("Batch")
        assert (gc.isenabled(), gc.get_freeze_count()) == (collecting, frozen)
    finally:
        gc.enable()


def test_help_loads_no_heavy_library():
    program = (
        "import sys; from patching_jax.cli.main import VERBS, main; main(['--help']); "
        "[main([verb, '--help']) for verb in VERBS]; "
        "assert not {'jax', 'pandas', 'matplotlib'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "--scenario" in done.stdout


def test_imports_point_one_way():
    level = {part: number for number, parts in enumerate(LEVELS) for part in parts}
    root = Path(patching_jax.__file__).parent
    for path in set(root.rglob("*.py")) - {root / "__init__.py"}:
        own = level[path.relative_to(root).parts[0].removesuffix(".py")]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("patching_jax"):
                for alias in node.names:
                    part = f"{node.module}.{alias.name}".split(".")[1]
                    assert level[part] <= own, f"{path} imports {part}"
