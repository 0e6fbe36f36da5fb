"""Running the real `cbidr` program."""

import json
import os
import subprocess
import sys

import psutil


def cbidr(*arguments, status=0, **options):
    command = [sys.executable, "-m", "cbidr_sql", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == status, result.stderr
    return result


def cbidr_json(*arguments):
    return json.loads(cbidr(*arguments, "--format", "json").stdout)


def error_of(*arguments, status=1):
    (line,) = cbidr(*arguments, status=status).stderr.splitlines()
    return line


def stop_started_workers():
    """Those that commands started under this test's CBIDR_HOME; they would idle for ten minutes."""
    for process in psutil.process_iter(["cmdline", "environ"]):
        ours = (process.info["environ"] or {}).get("CBIDR_HOME") == os.environ["CBIDR_HOME"]
        if ours and "extractor_worker" in (process.info["cmdline"] or []):
            process.terminate()
