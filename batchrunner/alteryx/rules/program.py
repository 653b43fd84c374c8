"""What makes a script a command."""

import argparse
import datetime as dt
import inspect
import sys
from collections.abc import Callable
from decimal import Decimal

import polars as pl

from batchrunner.model.errors import BatchrunnerError


class CheckFailed(BatchrunnerError):
    """A Test or Message tool raised an error."""

    exit_code = 1


def now() -> dt.datetime:
    return dt.datetime.now().replace(microsecond=0)


def number_option(text: str) -> int | float | Decimal:
    """In a type that prints it as it was typed."""
    number = int(text) if text.lstrip("-").isdigit() else float(text)
    return number if str(number) == text else Decimal(f"{Decimal(text):f}")


def command(main: Callable[..., None]) -> None:
    """Call `main`, with an option for each of its arguments. An error is a message and an exit code."""
    parser = argparse.ArgumentParser(description=main.__doc__)
    for name, parameter in inspect.signature(main).parameters.items():
        option, default = "--" + name.replace("_", "-"), parameter.default
        if isinstance(default, bool):
            parser.add_argument(option, dest=name, default=default, action=argparse.BooleanOptionalAction)
        else:
            parser.add_argument(
                option, dest=name, default=default, type=str if isinstance(default, str) else number_option
            )
    try:
        main(**vars(parser.parse_args()))
    except (pl.exceptions.ColumnNotFoundError, pl.exceptions.DuplicateError) as error:
        print(
            f"{str(error).splitlines()[0]}\nIf the fields have changed, convert the workflow again.",
            file=sys.stderr,
        )
        sys.exit(BatchrunnerError.exit_code)
    except Exception as error:
        if not hasattr(error, "exit_code"):  # ours, or batchrunner's own
            raise
        print(str(error).partition("\n\nThis error occurred")[0], file=sys.stderr)
        sys.exit(error.exit_code)
