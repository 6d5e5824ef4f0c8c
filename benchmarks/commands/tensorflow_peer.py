"""The ckpt, dumps and datagen commands, with TensorFlow's own readers and writers and NumPy."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.debug.lib.debug_data import DebugDumpDir, has_inf_or_nan

from benchmarks.commands.race import serve, sync


def reader_of(folder: str) -> Any:  # noqa: ANN401
    return tf.train.load_checkpoint(f"{folder}/ckpt")


def numeric(folder: str) -> list[str]:
    types = reader_of(folder).get_variable_to_dtype_map()
    return sorted(name for name, dtype in types.items() if dtype != tf.string)


def show(folder: str) -> str:
    return str(reader_of(folder).debug_string())


def tree(folder: str) -> int:
    return len(tf.train.CheckpointView(f"{folder}/ckpt").descendants())


def cat(folder: str, path: str, *raw: str) -> None:
    values = reader_of(folder).get_tensor(f"model/{path}/.ATTRIBUTES/VARIABLE_VALUE")
    if raw:
        values.tofile(os.devnull)
    else:
        np.savetxt(os.devnull, values, fmt="%.9g")


def verify(folder: str) -> None:
    reader = reader_of(folder)
    for name in numeric(folder):
        reader.get_tensor(name)


def diff(first: str, second: str) -> None:
    readers = reader_of(first), reader_of(second)
    for name in numeric(first):
        before, after = (np.ravel(reader.get_tensor(name)) for reader in readers)
        change = after - before
        _ = np.count_nonzero(change), np.abs(change).max(), change @ change, before @ before


def average(out: str, *folders: str) -> None:
    readers = [reader_of(folder) for folder in folders]
    names = numeric(folders[-1])
    values = [
        sum(reader.get_tensor(name) for reader in readers) / len(readers)
        if name.startswith("model/") and ".OPTIMIZER_SLOT" not in name
        else readers[-1].get_tensor(name)
        for name in names
    ]
    Path(out).mkdir()
    tf.raw_ops.SaveV2(
        prefix=f"{out}/ckpt", tensor_names=names, shape_and_slices=[""] * len(names), tensors=values
    )
    sync(out)


def merge(to: str, prefix: str) -> None:
    tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=[prefix], destination_prefix=to)
    sync(str(Path(to).parent))


def dumps_show(root: str) -> None:
    for datum in DebugDumpDir(root).dumped_tensor_data:
        values = np.asarray(datum.get_tensor(), np.float32)
        _ = values.min(), values.max(), np.isnan(values).sum(), np.isinf(values).sum()


def dumps_first_bad(root: str) -> None:
    # has_inf_or_nan overlooks bfloat16.
    DebugDumpDir(root).find(
        lambda datum, values: has_inf_or_nan(datum, np.asarray(values, np.float32)), first_n=1
    )


def dumps_cat(root: str, node: str) -> None:
    values = DebugDumpDir(root).get_tensors(node, 0, "DebugIdentity")[0]
    np.savetxt(os.devnull, np.asarray(values, np.float32), fmt="%.9g")


def write_records(file: str, out: str) -> None:
    def feature(text: str) -> tf.train.Feature:
        ids = [byte + 2 for byte in text.encode()]
        return tf.train.Feature(int64_list=tf.train.Int64List(value=[*ids, 1]))

    Path(out).mkdir()
    with tf.io.TFRecordWriter(f"{out}/train") as writer:
        for pair in map(json.loads, Path(file).read_text().splitlines()):
            both = {"inputs": feature(pair["prompt"]), "targets": feature(pair["completion"])}
            example = tf.train.Example(features=tf.train.Features(feature=both))
            writer.write(example.SerializeToString())
    sync(out)


if __name__ == "__main__":
    serve(globals())
