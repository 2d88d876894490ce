"""Each check is a small function from the events of an evaluation to findings.

Importing a file registers its checks.
"""

from importlib import import_module
from pkgutil import iter_modules

for _topic in iter_modules(__path__):
    import_module(f"{__name__}.{_topic.name}")
