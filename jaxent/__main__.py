"""The entry point for `python -m jaxent`."""

from jaxent.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
