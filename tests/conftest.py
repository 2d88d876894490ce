pytest_plugins = ["device.fixtures"]
