"""Compiles the backend ahead of its first use, and puts it into the package."""

import sys

import weft
from weft.torch._build import build_into_package


def main() -> None:
    if sys.argv[1:]:
        sys.exit(f"usage: python -m weft.torch\n{__doc__}")
    try:
        print(build_into_package())
    except weft.Error as error:
        sys.exit(f"weft: {error}")


if __name__ == "__main__":
    main()
