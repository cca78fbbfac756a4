"""What `import semilog` adds to importing NumPy and scipy.sparse. The aim is under 50 ms."""

import statistics
import subprocess
import sys

TIMED_IMPORT = """
import time, numpy, scipy.sparse
began = time.perf_counter()
import semilog
print(time.perf_counter() - began)
"""


def test_import(benchmark, tmp_path, monkeypatch):
    """The table times the whole process. The share of semilog is printed."""
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # an install has bytecode
    command = [sys.executable, "-P", "-X", f"pycache_prefix={tmp_path}", "-c", TIMED_IMPORT]
    seconds = []
    benchmark.pedantic(
        lambda: seconds.append(float(subprocess.check_output(command))), rounds=9, warmup_rounds=1
    )
    added = benchmark.extra_info["added_ms"] = 1e3 * statistics.median(seconds)
    print(f"import semilog adds {added:.1f} ms")
    assert added < 50
