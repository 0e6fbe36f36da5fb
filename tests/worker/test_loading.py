from concurrent.futures import ThreadPoolExecutor

from extractor_worker.loading import load_module


def test_two_lanes_never_import_at_once(tmp_path, monkeypatch):
    names = ["slow_first", "slow_second"]
    for name in names:
        (tmp_path / f"{name}.py").write_text(
            "import time\nstart = time.monotonic()\ntime.sleep(0.1)\nend = time.monotonic()\n"
        )
    monkeypatch.syspath_prepend(tmp_path)
    with ThreadPoolExecutor(2) as pool:
        earlier, later = sorted(pool.map(load_module, names), key=lambda module: module.start)
    assert earlier.end <= later.start
