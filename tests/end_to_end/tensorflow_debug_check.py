"""Usage: tensorflow_debug_check.py RUN TROUPE

Loads each of a run's dumps in TensorFlow's debugger, and its events in both of TensorBoard's
loaders, and compares what they see with what troupe says.
"""

import json
import re
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
from tensorflow.python.debug.lib import debug_data

RUN, TROUPE = Path(sys.argv[1]), sys.argv[2]


def troupe(*arguments):
    return subprocess.run([TROUPE, "dumps", *arguments], check=True, capture_output=True).stdout


def check_dump(root):
    dump = debug_data.DebugDumpDir(str(root), validate=True)
    shown = json.loads(troupe("show", root, "--json", "--nodes"))
    assert sorted(dump.devices()) == shown["devices"]
    assert len(dump.partition_graphs()) == len(shown["devices"]) > 1
    assert (dump.t0, dump.size) == (shown["t0"], shown["size"])
    assert root.name == f"step_{dump.core_metadata.global_step}"
    for device, nodes in shown["nodes"].items():
        assert sorted(dump.nodes(device)) == sorted(nodes)
        for name, node in nodes.items():
            assert dump.node_inputs(name, device_name=device) == node["inputs"]

    ours = {(item["device"], item["watch_key"], item["time"]): item for item in shown["tensors"]}
    for datum in dump.dumped_tensor_data:
        item = ours[datum.device_name, datum.watch_key, datum.timestamp]
        tensor = datum.get_tensor()
        assert (tensor.dtype.name, list(tensor.shape)) == (item["dtype"], item["shape"])
        values = tensor.astype(np.float64)
        assert np.isnan(values).sum() == item["nans"]
        assert np.isinf(values).sum() == item["infinities"]
        if "max" in item:
            assert values[np.isfinite(values)].max() == item["max"]
    first = dump.dumped_tensor_data[0]
    raw = troupe("cat", root, first.watch_key, "--device", first.device_name, "--index=0", "--raw")
    assert raw == first.get_tensor().tobytes()


def served_scalars(url, tag):
    """By step, in the order served; nothing while the server is starting."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"{url}data/plugin/scalars/scalars?run=.&tag={tag}") as answer:
            return [(step, value) for _, step, value in json.load(answer)]
    except urllib.error.HTTPError:
        return []


def check_events(load_fast):
    lines = [json.loads(line) for line in (RUN / "metrics.jsonl").read_text().splitlines()]
    saved = sorted(int(folder.name.split("_")[1]) for folder in RUN.glob("checkpoint_*"))
    command = [sys.executable, "-m", "tensorboard.main", "--logdir", str(RUN), "--port=0"]
    command += ["--host=127.0.0.1", f"--load_fast={load_fast}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            found = (re.search(r"http://127\.0\.0\.1:\d+/", line) for line in server.stderr)
            url = next(match for match in found if match).group()
            deadline = time.monotonic() + 60
            # The last event of a run is that of its last save.
            while [step for step, _ in served_scalars(url, "save_s")] != saved:
                assert time.monotonic() < deadline, (served_scalars(url, "save_s"), saved)
                time.sleep(0.2)
            for tag in ("loss", "lr", "grad_norm", "step_ms", "tokens_per_s", "eval_loss"):
                expected = [(line["step"], line[tag]) for line in lines if tag in line]
                assert expected
                np.testing.assert_allclose(served_scalars(url, tag), expected, rtol=1e-6)
        finally:
            server.terminate()


roots = sorted((RUN / "dumps").iterdir())
for root in roots:
    check_dump(root)
for load_fast in ("true", "false"):
    check_events(load_fast)
print("checked", *(root.name for root in roots))
