import os
import tempfile

import lit.formats

config, lit_config = globals()["config"], globals()["lit_config"]
config.name = "onnx-lower"
config.test_format = lit.formats.ShTest()
config.suffixes = [".onnxtxt", ".mlir"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = lit_config.params.get("scratch") or tempfile.mkdtemp(prefix="lit")
