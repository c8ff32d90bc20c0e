"""The command line. Nothing heavy is imported until the arguments have been parsed."""

import gc
import importlib
import json
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from induced.cli.parser import make_parser
from induced.core.errors import InducedError, InducedWarning


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    arguments = make_parser().parse_args(argv)
    arguments.argv = argv
    with warnings.catch_warnings(action="default", category=InducedWarning):
        warnings.showwarning = _show_warning
        try:
            command = _import_command(arguments.command)
            _prepare(arguments.plugin)
            outcome = command.run(arguments)
        except InducedError as error:
            print(f"induced: error: {error}", file=sys.stderr)
            return 2
        except KeyboardInterrupt:
            print(
                "induced: interrupted. A .zarr run continues on the same command.", file=sys.stderr
            )
            return 130
    print(json.dumps(outcome.document, allow_nan=False) if arguments.json else outcome.text)
    return int(outcome.status)


def _import_command(name: str) -> Any:
    # Imports make many objects that all stay alive, so searching them for garbage is time lost.
    gc.disable()
    try:
        return importlib.import_module(f"induced.cli.{name}")
    finally:
        gc.freeze()
        gc.enable()


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"induced: warning: {message}", file=sys.stderr)


def _prepare(plugins: list[str]) -> None:
    import jax
    import platformdirs

    from induced.registry.loading import load_file

    # Compiled code is kept between runs. INDUCED_CACHE moves it, or if empty turns that off.
    cache = os.environ.get("INDUCED_CACHE", platformdirs.user_cache_dir("induced"))
    if cache and not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", cache)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    for path in plugins:
        load_file(path)
