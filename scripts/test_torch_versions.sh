#!/bin/sh
# Run the tests of the debug mode, the trials and the adapters on the oldest and the newest torch. Arguments go to pytest.
# It needs uv (`pip install uv`), which makes the environments and keeps several GB in its cache.
cd "$(dirname "$0")/.." || exit
status=0
tests="import sys, pytest, torch
print('torch', torch.__version__, 'on Python', sys.version.split()[0])
sys.exit(pytest.main(['-q', 'tests/runtime', 'tests/trials', 'tests/adapters', *sys.argv[1:]]))"

uv run --isolated --no-project --python 3.10 --with-editable . --with 'torch==2.1.*' --with 'numpy<2' --with pytest --with hypothesis \
    python -c "$tests" "$@" || status=1
uv run --isolated --no-project --python 3.13 --with-editable . --with torch --upgrade-package torch --with numpy --with pytest --with hypothesis \
    python -c "$tests" "$@" || status=1
exit $status
