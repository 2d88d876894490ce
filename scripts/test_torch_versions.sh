#!/bin/sh
# Usage: test_torch_versions.sh (oldest | newest) [PYTEST ARGUMENT ...]
# Runs the tests of the debug mode, the trials and the adapters on the oldest or the newest supported torch.
# It needs uv (`pip install uv`), which makes the environment and keeps several GB in its cache.
cd "$(dirname "$0")/.." || exit
case $1 in
    oldest) versions="--python 3.10 --with torch>=2.1,<2.2 --with numpy<2" ;;
    newest) versions="--python 3.13 --with torch --upgrade-package torch --with numpy" ;;
    *) echo "usage: $0 (oldest | newest) [PYTEST ARGUMENT ...]" >&2 && exit 2 ;;
esac
shift
tests="import sys, pytest, torch
print('torch', torch.__version__, 'on Python', sys.version.split()[0])
sys.exit(pytest.main(['-q', 'tests/runtime', 'tests/trials', 'tests/adapters', *sys.argv[1:]]))"

# shellcheck disable=SC2086
exec uv run --isolated --no-project --with-editable . $versions --with pytest --with hypothesis python -c "$tests" "$@"
