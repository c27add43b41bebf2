"""One solve and nothing else, as a user's script: ``python -m peers.script MODULE JSON``."""

import importlib
import json
import sys

if __name__ == "__main__":
    name, tol, settings = json.loads(sys.argv[2])
    importlib.import_module(f"peers.{sys.argv[1]}").solve(name, tol, 0, **settings)
