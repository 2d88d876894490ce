"""Small functions from the evaluator's events to problems, one file a topic. Importing a file registers its checks."""

from importlib import import_module
from pkgutil import iter_modules

for _topic in iter_modules(__path__):
    import_module(f"{__name__}.{_topic.name}")
