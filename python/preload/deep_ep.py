"""`weft preload` puts this file's folder first on Python's path, so that Weft takes DeepEP's place."""

import sys

import weft.deep_ep  # noqa: F401

sys.modules.update(
    {name.removeprefix("weft."): module for name, module in sys.modules.items() if name.startswith("weft.deep_ep")}
)
