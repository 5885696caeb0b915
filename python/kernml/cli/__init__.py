"""The `kernml` command."""

import os
import sys
import warnings
from collections.abc import Sequence

from kernml.cli import commands
from kernml.cli.arguments import parse
from kernml.cli.files import tell
from kernml.cli.wording import for_the_command
from kernml.progress import LONG_RUN_ADVICE

_INTERRUPTED = 130
_CLOSED_PIPE = 141
_LONG_RUN = "--learner auto approximates it on large data, and --time-limit stops any fit early."


def main(words: Sequence[str] | None = None) -> int:
    """Runs the command. The result is its exit code: 1 for a failure, 2 for wrong usage."""
    words = sys.argv[1:] if words is None else words
    advice = LONG_RUN_ADVICE.set(_LONG_RUN)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_, **__: tell(
                f"warning: {for_the_command(str(message))}"
            )
            options = parse(words)
            getattr(commands, options.command)(options)
            sys.stdout.flush()
            for note in options.notes:
                tell(note)
    except SystemExit as stop:
        if isinstance(stop.code, str):
            tell(f"error: {stop.code}")
        return stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except KeyboardInterrupt:
        tell("interrupted")
        return _INTERRUPTED
    except BrokenPipeError:
        # Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _CLOSED_PIPE
    except Exception as error:
        if "--traceback" in words:
            raise
        plain = isinstance(error, ValueError | TypeError | OSError | MemoryError | ImportError)
        message = for_the_command(str(error)) if plain else f"{type(error).__name__}: {error}"
        tell(f"error: {message}")
        return 1
    finally:
        LONG_RUN_ADVICE.reset(advice)
    return 0
