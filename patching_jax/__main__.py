"""`python -m patching_jax` is the `patching-jax` command."""

from patching_jax.cli.main import main

main()
