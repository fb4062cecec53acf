"""The steps from sound to features, as TFLite Micro's Signal library has them. Importing this registers them all.

Each works along the last axis. Any axes before it count frames, which are therefore rows.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
