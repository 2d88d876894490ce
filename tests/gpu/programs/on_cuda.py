"""A pytest plugin that keeps the tests which ask for `device`, and gives them "cuda"."""


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", ["cuda"])


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if "device" in item.fixturenames]
