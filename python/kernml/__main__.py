"""`python -m kernml` is the `kernml` command."""

from kernml.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
