import os

# Triton reads it once, when it or torch's compiler is first imported.
os.environ["TRITON_INTERPRET"] = "1"

pytest_plugins = ["device.fixtures"]
