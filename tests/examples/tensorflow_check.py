"""Reads a folder of reversal records with TensorFlow, and writes one packed file of its own."""

import sys
from pathlib import Path

import tensorflow as tf


def main(folder: str, out: str) -> None:
    dataset = tf.data.TFRecordDataset(sorted(map(str, Path(folder).glob("*-train*"))))
    records = dataset.batch(1_000_000).get_single_element().numpy()
    with tf.io.TFRecordWriter(out, "GZIP") as writer:
        for record in records:
            example = tf.train.Example.FromString(record)
            inputs, targets = (
                list(example.features.feature[name].int64_list.value)
                for name in ("inputs", "targets")
            )
            assert targets == [*inputs[-2::-1], 1], (inputs, targets)
            writer.write(example.SerializeToString())
    print(len(records))


if __name__ == "__main__":
    main(*sys.argv[1:])
