"""Holds troupe's checkpoints against real TensorFlow. commands_test.cpp runs it.

Usage: tensorflow_check.py FOLDER TROUPE
FOLDER has `ranks1` and `ranks3`: one run on 1 and on 3 ranks, saved at steps 2 and 4.
"""

import json
import shutil
import subprocess
import sys
import unittest
from pathlib import Path

import numpy as np
import tensorflow as tf

FOLDER = Path(sys.argv[1])
RUN = FOLDER / "ranks3"
PREFIX = str(RUN / "checkpoint_4/ckpt")
VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"
TOKENS = "model/embedding/tokens"


def ckpt(*arguments):
    return subprocess.run(
        [sys.argv[2], "ckpt", *map(str, arguments)], check=True, stdout=subprocess.PIPE
    ).stdout


def report(*arguments):
    return json.loads(ckpt(*arguments, "--json"))


def save(prefix, tensors):
    prefix.parent.mkdir(exist_ok=True)
    tf.raw_ops.SaveV2(
        prefix=str(prefix),
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=list(tensors.values()),
    )
    return prefix


class TensorFlowReadsOurs(unittest.TestCase):
    def test_latest_checkpoint_even_of_a_moved_run(self):
        moved = shutil.copytree(RUN, FOLDER / "moved")
        self.assertEqual(tf.train.latest_checkpoint(moved), str(moved / "checkpoint_4/ckpt"))
        self.assertEqual(len(tf.train.get_checkpoint_state(moved).all_model_checkpoint_paths), 2)

    def test_load_checkpoint(self):
        self.assertTrue(Path(PREFIX + ".data-00002-of-00003").exists())
        reader = tf.train.load_checkpoint(RUN)
        unsliced = tf.train.load_checkpoint(FOLDER / "ranks1")
        shown = report("show", RUN)["tensors"]
        self.assertEqual(
            reader.get_variable_to_shape_map(), {name: shown[name]["shape"] for name in shown}
        )
        self.assertEqual(reader.get_tensor("step" + VALUE), 4)
        for name in shown.keys() - {"_CHECKPOINTABLE_OBJECT_GRAPH"}:
            values = reader.get_tensor(name)
            self.assertEqual(values.tobytes(), ckpt("cat", RUN, name, "--raw"), name)
            # Adam turns rounding noise in a zero gradient into whole steps, as for the keys' bias.
            if not name.endswith("qkv/bias" + VALUE):
                np.testing.assert_allclose(values, unsliced.get_tensor(name), 1e-3, 1e-5, name)

    def test_checkpoint_view(self):
        view = tf.train.CheckpointView(PREFIX)
        nodes = report("tree", RUN)["nodes"]
        self.assertEqual(view.descendants(), [node["id"] for node in nodes])
        self.assertEqual(view._descendants_with_paths(), {n["id"]: n["path"] for n in nodes})
        for node in nodes:
            self.assertEqual(view.children(node["id"]), node["children"])

    def test_objects_are_restored_with_their_ties_and_slots(self):
        # Only through the output layer's name, which is tied to the embedding.
        weight = tf.Variable(tf.zeros([256, 10]))
        optimizer = tf.compat.v1.train.AdamOptimizer()
        optimizer.apply_gradients([(tf.zeros_like(weight), weight)])
        model = tf.train.Checkpoint(output=tf.train.Checkpoint(weight=weight))
        tf.train.Checkpoint(model=model, optimizer=optimizer).read(PREFIX).expect_partial()
        for variable, path in (
            (weight, TOKENS),
            (optimizer.get_slot(weight, "v"), TOKENS + "/.OPTIMIZER_SLOT/optimizer/v"),
        ):
            self.assertTrue(variable.numpy().any())
            self.assertEqual(variable.numpy().tobytes(), ckpt("cat", RUN, path, "--raw"))

    def test_an_average(self):
        ckpt("average", "--to", FOLDER / "mean", f"{RUN}@2", RUN)
        early, late, mean = (
            tf.train.load_variable(str(prefix), TOKENS + VALUE)
            for prefix in (RUN / "checkpoint_2/ckpt", PREFIX, FOLDER / "mean/ckpt")
        )
        np.testing.assert_array_equal(mean, (early + late) / 2)

    def test_a_merge_into_one_of_its_inputs(self):
        first = save(FOLDER / "first/ckpt", {"a": tf.constant([1, 2])})
        ckpt("merge", "--to", first, save(FOLDER / "second/ckpt", {"b": tf.constant("hi")}), first)
        self.assertEqual(tf.train.load_variable(str(first), "a").tolist(), [1, 2])
        self.assertEqual(tf.train.load_variable(str(first), "b"), b"hi")


class WeReadTensorFlows(unittest.TestCase):
    def test_every_narrow_float(self):
        for dtype, bits in (
            (tf.dtypes.experimental.float8_e5m2, np.uint8),
            (tf.dtypes.experimental.float8_e4m3fn, np.uint8),
            (tf.float16, np.uint16),
            (tf.bfloat16, np.uint16),
        ):
            values = np.arange(np.iinfo(bits).max + 1, dtype=bits).view(dtype.as_numpy_dtype)
            prefix = save(FOLDER / dtype.name / "ckpt", {"all": tf.constant(values)})
            printed = np.array(ckpt("cat", prefix, "all").split()).astype(np.float32)
            np.testing.assert_array_equal(printed, values.astype(np.float32), dtype.name)

    def test_the_variants_of_a_data_pipeline(self):
        iterator = iter(tf.data.Dataset.range(10).shuffle(4).batch(2))
        next(iterator)
        prefix = tf.train.Checkpoint(iterator=iterator).save(FOLDER / "pipeline/ckpt")
        self.assertIn("variant", {t["dtype"] for t in report("show", prefix)["tensors"].values()})
        self.assertTrue(report("verify", prefix)["ok"])


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
