"""`patching-jax VERB ...`: finds the verb's module, and imports nothing else."""

import atexit
import gc
import importlib
import sys
from collections.abc import Sequence

import patching_jax
from patching_jax.cli import command
from patching_jax.core.errors import check_choice

VERBS = {
    "demo": "watch a network break under drift and be repaired, on offline digits",
    "compare": "compare methods on a drift scenario",
    "adapt": "run ADAPT's active-learning experiment",
    "backtest": "replay a labelled history, to compare a patch with retraining",
    "repair": "follow your own labelled stream and repair a model on it",
    "predict": "answer with a saved state",
    "query": "choose the rows most worth labelling",
    "undo": "go back to the state before the last runs of repair",
    "forget": "erase rows, and all that was learned from them",
    "export": "write a saved state as one ONNX file, to serve without JAX",
}


def main(argv: Sequence[str] | None = None) -> None:
    """Runs the verb that `argv` (by default the command line) names."""
    if argv is None:  # Searching all imports for garbage at exit would be a sixth of a short run.
        atexit.register(gc.freeze)
    verb, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if verb in ("-h", "--help", "help"):
        print("usage: patching-jax VERB [--flag=value ...]\n")
        print(*(f"  {name:10}{job}" for name, job in VERBS.items()), sep="\n")
        print("\n`patching-jax VERB --help` lists the flags of a verb.")
    elif verb == "--version":
        print(patching_jax.__version__)
    else:
        with command.clear_errors():
            check_choice("verb", verb, VERBS)
        module = importlib.import_module(f"patching_jax.cli.{verb}")
        command.launch(module.define, module.run, module.__doc__, arguments, f"patching-jax {verb}")
