"""One file for each family of operators. Importing the package registers them all."""

import importlib
import os

for _file in sorted(os.listdir(__path__[0])):  # pkgutil would take longer than the imports
    if _file.endswith(".py") and not _file.startswith("_"):
        importlib.import_module(f"{__name__}.{_file.removesuffix('.py')}")
