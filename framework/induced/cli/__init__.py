"""The command line. Nothing heavy is imported until the arguments have been parsed."""

import gc
import importlib
import json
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
        except MemoryError:
            print("induced: error: Memory ran out. Use fewer rows or draws.", file=sys.stderr)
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
    from induced.cli.cache import keep_compiled_code
    from induced.registry.loading import load_file

    keep_compiled_code()
    for path in plugins:
        load_file(path)
